"""A command's stand-in for the agent's queues. It calls the same reconcilers."""
