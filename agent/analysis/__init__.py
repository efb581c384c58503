"""Measurements that let a rollout go on, or abort it."""
