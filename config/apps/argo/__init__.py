"""What `argocd-cm` says about health and tracking."""
