"""Overlays for each mesh, as pure functions."""
