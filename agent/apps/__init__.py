"""Apps, from their files to the objects that they want in a cluster."""
