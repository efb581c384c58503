"""A diff in each format. Whatever came from a manifest stays text."""
