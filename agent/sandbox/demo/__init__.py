"""`cede demo`: a story told on the sandbox, with each of its claims checked."""
