"""The long-running agent behind `cede run`."""
