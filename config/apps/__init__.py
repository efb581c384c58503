"""Argo CD's Applications, projects and settings."""
