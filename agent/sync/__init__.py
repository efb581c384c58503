"""Carries out a plan: order, hooks, health gates, pruning and the record."""
