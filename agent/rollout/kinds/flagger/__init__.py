"""Flagger's Canary, as a second front end to the rollout engine."""
