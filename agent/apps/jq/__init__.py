"""jq expressions, run in child processes with a time limit."""
