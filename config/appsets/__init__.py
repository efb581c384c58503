"""Argo CD's ApplicationSet: its fields, its parameters and the text of its templates."""
