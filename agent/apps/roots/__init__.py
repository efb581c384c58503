"""Folders given with `-f` that Kustomize or Helm turns into Applications."""
