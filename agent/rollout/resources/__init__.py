"""What a rollout writes: ReplicaSets, pods, routes, and the Deployment that it replaces."""
