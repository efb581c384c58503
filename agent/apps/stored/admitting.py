"""What is asked of an Application from the cluster, whose author need not be cede's operator."""

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from cede.agent.sources.common.urls import Remote
from cede.config.errors import CedeError, ConfigError
from cede.config.manifest import Document, Manifest, ObjectKey, annotations, dig, labels, owner_references

TRACKING_ID = "argocd.argoproj.io/tracking-id"

_Name = tuple[str, str]  # With its kind first.


def objection(document: Document, projects: Collection[str]) -> ConfigError | None:
    manifest, where = document.manifest, document.origin
    if dig(manifest, "metadata", "deletionTimestamp"):
        hint = "cede deletes none of its objects. Remove its finalizers to let it go."
        return ConfigError("it is being deleted", where=where, hint=hint)
    if (project := dig(manifest, "spec", "project") or "default") not in ("default", *projects):
        return ConfigError(
            f"there is no AppProject {project}", where=where, hint="Create it, or name another."
        )
    for source in dig(manifest, "spec", "sources") or [dig(manifest, "spec", "source")]:
        if not dig(source, "chart") and is_stray_path(str(dig(source, "repoURL", default=""))):
            what = "an Application in the cluster may name no path on cede's disk but a Git repository's own"
            return ConfigError(what, where=where, hint="Give its URL, or the absolute path of its root.")
    return None


def permitting_nothing(project: Document) -> Document:
    """Stands in for an AppProject that cannot be read, which must not set its apps free."""
    return Document(project.manifest | {"spec": {"sourceRepos": ["!*"], "destinations": []}}, project.origin)


def without_copies(documents: Sequence[Document], given: Collection[_Name]) -> list[Document]:
    """Leaves out what Argo CD stored on behalf of a parent that is here too: that defines it afresh."""
    apps = {_name(x.manifest): x.manifest for x in documents if x.manifest["kind"].startswith("Application")}

    def is_copy(name: _Name) -> bool:
        above = list[_Name]()
        while (parent := parent_of(apps[above[-1] if above else name])) and parent not in above:
            if parent == name or parent in given:  # Apps that define each other have no first one.
                return parent != name
            if parent not in apps:
                break
            above.append(parent)
        return bool(above)

    return [x for x in documents if _name(x.manifest) not in apps or not is_copy(_name(x.manifest))]


def parent_of(manifest: Manifest) -> _Name | None:
    for owner in owner_references(manifest):
        if owner.get("kind") == "ApplicationSet":
            return "ApplicationSet", owner.get("name", "")
    noted, name = annotations(manifest), ""
    if TRACKING_ID in noted:
        name, _, subject = noted[TRACKING_ID].partition(":")
        name = name if subject.endswith(f"/{_name(manifest)[1]}") else ""  # Or it was copied from another.
    elif "meta.helm.sh/release-name" not in noted:  # Helm's releases use the same label.
        name = labels(manifest).get("app.kubernetes.io/instance", "")
    return ("Application", name) if name else None


def _name(manifest: Manifest) -> _Name:
    return manifest["kind"], ObjectKey.of(manifest).name


def is_stray_path(url: str) -> bool:
    with suppress(CedeError):  # The app's own render reports it.
        if (remote := Remote.parse(url)).scheme == "file":
            rooted = any(os.path.lexists(Path(remote.url, name)) for name in (".git", "HEAD"))
            return not (rooted and url.lower().startswith(("/", "file://")))
    return False
