"""What the agent writes on the Applications that are stored in the cluster."""
