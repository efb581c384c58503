"""Makes removals happen. An apply deletes a field only if nobody else owns it, so cede takes it first."""

from collections.abc import Iterable
from dataclasses import dataclass

from cede.config.manifest import Manifest, ObjectKey, dig
from cede.config.names import SYNC_MANAGER
from cede.config.secrets import LAST_APPLIED_ANNOTATION
from cede.diffing import fieldsets, ownership
from cede.diffing.fieldsets import FieldPath, FieldSet, Position, field_path
from cede.diffing.ownership import Owner, Owners
from cede.diffing.versions import Versions

_LAST_APPLIED = field_path("metadata", "annotations", LAST_APPLIED_ANNOTATION)
# How other tools know their own objects. They stay, so that one can go back to that tool.
_MARKER_PREFIXES = (
    "argocd.argoproj.io/tracking-id",
    "argocd.argoproj.io/installation-id",
    "argocd.argoproj.io/instance",
    "kustomize.toolkit.fluxcd.io/name",
    "helm.toolkit.fluxcd.io/name",
    "meta.helm.sh/",
)
_MARKERS_BY_MANAGER = {"argocd": "app.kubernetes.io/instance", "helm": "app.kubernetes.io/managed-by"}
_KEPT_BY_A_REPLACE = (field_path("metadata", "finalizers"), field_path("metadata", "ownerReferences"))
# Defaults that the server fills in for one strategy, and refuses under any other.
_STRATEGIES = {
    ("apps", "Deployment"): "strategy",
    ("apps", "StatefulSet"): "updateStrategy",
    ("apps", "DaemonSet"): "updateStrategy",
}


@dataclass(frozen=True)
class Takeover:
    owners: Owners | None = None  # The owners to set before the apply, if any must change.
    removals: FieldSet = frozenset()  # Fields that the apply deletes only after that.


def takeover(
    versions: Versions, sent: Manifest, spared: Iterable[Position] = (), *, replacing: bool = False
) -> Takeover:
    """With `replacing`, what other parties added goes too, but for their finalizers."""
    owners, live = versions.owners, versions.live
    kept = tuple(spared)

    def unwanted(path: FieldPath) -> bool:
        at = fieldsets.locate(live, path)
        is_spared = at is not None and any(at[: len(each)] == each[: len(at)] for each in kept)
        return at is not None and not is_spared and fieldsets.locate(sent, path) is None

    def was_in_git(path: FieldPath) -> bool:
        return versions.base_is_whole and fieldsets.locate(versions.base, path) is not None

    inherited = frozenset().union(*(_inherited(versions, owner) for owner in owners))
    dropped = {
        path
        for path in ownership.paths_of(owner for owner in owners if not owner.is_ours)
        if (was_in_git(path) or (replacing and path[:2] not in _KEPT_BY_A_REPLACE)) and unwanted(path)
    }
    dropped = {path for path in dropped if not _is_marker(path, "")} | _wedged_defaults(live, sent)
    if not inherited and not dropped:
        return Takeover()
    taken = inherited | dropped
    left = tuple(ownership.take(owner, dropped | _inherited(versions, owner)) for owner in owners)
    rewritten = ownership.grant(left, Owner(SYNC_MANAGER, "Apply", live["apiVersion"], taken))
    # A map or list item stays for as long as someone else has a field in it.
    others = ownership.paths_of(owner for owner in rewritten if not owner.is_ours)
    shared = others | {path for path in fieldsets.ancestors(others) if not path[-1].startswith("k:")}
    ours = ownership.paths_of(owner for owner in rewritten if owner.is_ours)
    return Takeover(rewritten, frozenset(filter(unwanted, ours - shared)))


def _inherited(versions: Versions, owner: Owner) -> FieldSet:
    """What a tool that applied this object before cede leaves to cede."""
    if not owner.is_deployer or versions.recorded is not None:
        return frozenset()
    paths = {path for path in owner.paths if not _is_marker(path, owner.manager)}
    if owner.operation == "Update" and versions.last_applied is not None:
        # An update also owns whatever the server defaulted, which Git never said.
        paths = {
            path for path in paths if path == _LAST_APPLIED or fieldsets.locate(versions.last_applied, path)
        }
    return frozenset(paths)


def _is_marker(path: FieldPath, manager: str) -> bool:
    if len(path) != 3 or path[0] != "f:metadata":
        return False
    name = path[2].removeprefix("f:")
    return name.startswith(_MARKER_PREFIXES) or name == _MARKERS_BY_MANAGER.get(manager.partition("-")[0])


def _wedged_defaults(live: Manifest, sent: Manifest) -> set[FieldPath]:
    name = _STRATEGIES.get(ObjectKey.of(sent).group_kind, "")
    wanted, default = dig(sent, "spec", name, default={}), dig(live, "spec", name, "rollingUpdate")
    if not default or dig(wanted, "type") in (None, "RollingUpdate") or "rollingUpdate" in wanted:
        return set()
    root = field_path("spec", name, "rollingUpdate")
    return {root, *((*root, f"f:{key}") for key in default)}
