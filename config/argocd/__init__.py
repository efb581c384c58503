"""What Argo CD keeps beside its Applications: clusters, logins for repositories, and whom to trust."""
