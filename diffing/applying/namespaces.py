"""Several apps may label one namespace. Each applies its labels and annotations under a name of its own."""

from cede.config.manifest import Manifest, dig, digest
from cede.config.names import NAMESPACE_MANAGER_PREFIX
from cede.diffing import ownership
from cede.diffing.fieldsets import FieldPath, field_path
from cede.diffing.ownership import Owners

_LONGEST_NAME = 100  # A manager's may have 128 characters.


def manager_for(app: str) -> str:
    return NAMESPACE_MANAGER_PREFIX + (app if len(app) <= _LONGEST_NAME else digest(app))


def marks(namespace: Manifest) -> dict[FieldPath, str]:
    return {
        field_path("metadata", section, name): value
        for section in ("labels", "annotations")
        for name, value in dig(namespace, "metadata", section, default={}).items()
    }


def is_claimed(sent: Manifest, live: Manifest, manager: str) -> bool:
    held = ownership.paths_of(owner for owner in ownership.owners_of(live) if owner.manager == manager)
    return held == marks(sent).keys()


def is_settled(sent: Manifest, live: Manifest, manager: str) -> bool:
    return is_claimed(sent, live, manager) and marks(sent).items() <= marks(live).items()


def contested(sent: Manifest, live: Manifest, manager: str) -> list[tuple[str, FieldPath]]:
    """Each other app that has given one of these labels or annotations another value, with its path."""
    differing = {path for path, _ in marks(sent).items() - marks(live).items()}
    return [
        (owner.manager.removeprefix(NAMESPACE_MANAGER_PREFIX), path)
        for owner in ownership.owners_of(live)
        if owner.manager.startswith(NAMESPACE_MANAGER_PREFIX) and owner.manager != manager
        for path in sorted(owner.paths & differing)
    ]


def claimed(sent: Manifest, live: Manifest) -> Owners | None:
    """All apps once applied as `cede`. That lets go of what this one names, and keeps the rest."""
    owners = ownership.owners_of(live)
    left = tuple(ownership.take(owner, marks(sent)) if owner.is_ours else owner for owner in owners)
    return left if left != owners else None
