"""The three-way diff, as pure functions."""
