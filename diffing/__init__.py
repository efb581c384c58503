"""The three-way diff, as pure functions. All of it is private."""
