"""`cede plan`: what a commit will do to traffic, by the real decision and the real routers. It only reads."""
