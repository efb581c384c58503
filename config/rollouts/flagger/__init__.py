"""Flagger's Canary: its schema, its steps, and the objects that it generates."""
