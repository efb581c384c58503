"""The router for the Gateway API."""
