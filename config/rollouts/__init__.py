"""The rollout engine's model, and Argo's Rollout schema as one way to describe it."""
