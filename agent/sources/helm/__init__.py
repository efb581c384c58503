"""Charts: fetching them, their values, and `helm template`."""
