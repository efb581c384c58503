"""YAML and JSON as Kubernetes reads them, and the line that each field is on."""
