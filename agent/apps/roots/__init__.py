"""The top of an installation: the folders given with `-f`, and what an app inherits from those above it."""
