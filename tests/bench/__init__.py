"""`make bench`: cede beside the real kubectl, on the sandbox. Nothing here is a test."""
