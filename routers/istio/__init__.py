"""The router for Istio."""
