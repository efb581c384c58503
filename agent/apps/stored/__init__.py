"""The apps that are stored in the cluster, as Argo CD keeps them."""
