"""Kustomizations: what they refer to, and `kustomize build`."""
