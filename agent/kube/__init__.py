"""The Kubernetes API, spoken as raw JSON."""
