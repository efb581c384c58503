"""Loans and pins: how a rollout borrows a route's fields, and how they go back."""
