"""The objects that run cede in a cluster."""
