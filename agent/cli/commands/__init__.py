"""One module for each command, imported on demand."""
