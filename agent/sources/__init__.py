"""From an Application's sources to manifests: Git, directories, Kustomize and Helm."""
