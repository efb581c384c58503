"""A source's folder: finding it, its override files, and the renderer that it calls for."""

import difflib
import posixpath
from typing import Literal

from cede.agent.sources.common.snapshot import Found, Snapshot
from cede.config.apps.source import Source, with_overrides
from cede.config.errors import MissingPathError, SourceError
from cede.config.files.reading import read_yaml

KUSTOMIZATION_NAMES = ("kustomization.yaml", "kustomization.yml", "Kustomization")


def find_folder(snapshot: Snapshot, path: str) -> Found:
    found = snapshot.find(path)
    if found is None:
        raise MissingPathError(f"there is no folder {path}", where=snapshot.label, hint=_hint(snapshot, path))
    if not found.is_folder:
        hint = "Give its folder as the path, and name the file in `directory.include`."
        raise SourceError(f"the path {path} is a file, not a folder", where=snapshot.label, hint=hint)
    return found


def overridden(source: Source, app_name: str, snapshot: Snapshot, folder: Found, notes: list[str]) -> Source:
    for name in (".argocd-source.yaml", f".argocd-source-{app_name}.yaml"):
        file = posixpath.join(folder.path, name)
        if data := snapshot.read_path(file):
            for patch in read_yaml(data, file, snapshot.budget):
                source = with_overrides(source, patch, file, notes)
    return source


def renderer_of(
    source: Source, snapshot: Snapshot, folder: Found
) -> Literal["directory", "kustomize", "helm"]:
    if source.chart or source.helm:
        return "helm"
    if source.directory:
        return "directory"
    if source.kustomize or any(snapshot.find(name, folder.path) for name in KUSTOMIZATION_NAMES):
        return "kustomize"
    return "helm" if snapshot.find("Chart.yaml", folder.path) else "directory"


def _hint(snapshot: Snapshot, path: str) -> str:
    """About the first part of the path that is missing."""
    parent, name = posixpath.split(posixpath.normpath(path))
    while not ((found := snapshot.find(parent)) and found.is_folder):
        parent, name = posixpath.split(parent)
    names = [posixpath.basename(child.path) for child in snapshot.children(found.path) if child.is_folder]
    if close := difflib.get_close_matches(name, names, n=1):
        return f"Did you mean {posixpath.join(parent, close[0])}?"
    return "The path starts at the repository's root, and must be in the revision that is read."
