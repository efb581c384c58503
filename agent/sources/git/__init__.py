"""Cached copies of Git repositories, their revisions, and working trees."""
