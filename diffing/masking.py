"""A Secret's keys may be shown and stored. Its values may not, and nor may hashes of them."""

from typing import Any

from cede.config.manifest import Manifest, annotations
from cede.config.secrets import MASK, is_secret, scrub
from cede.diffing.trees import ABSENT

_LONGEST_PLAIN_NOTE = 80


def storable(manifest: Manifest) -> Manifest:
    """A Secret with its keys alone. Even a hash would let a weak value be guessed."""
    if not is_secret(manifest) or "data" not in manifest:
        return manifest
    notes = {name: scrub(str(text), manifest) for name, text in annotations(manifest).items()}
    metadata = {**manifest["metadata"], **({"annotations": notes} if notes else {})}
    return {**manifest, "metadata": metadata, "data": dict.fromkeys(manifest["data"], "")}


def holds_unrecorded(live: Manifest, secret: Manifest) -> bool:
    """Whether `live` has all that `storable` leaves out of `secret`."""
    has_data = secret.get("data", {}).items() <= live.get("data", {}).items()
    return has_data and annotations(secret).items() <= annotations(live).items()


def masked_value(value: Any, path: tuple[Any, ...], secrets: tuple[Manifest | None, ...]) -> Any:
    """The value at `path` of a Secret, whose versions are `secrets`. Annotations can hold copies."""
    if value is ABSENT:
        return value
    if isinstance(value, dict):
        return {key: masked_value(child, (*path, key), secrets) for key, child in value.items()}
    if path in (("apiVersion",), ("kind",), ("type",), ("immutable",)):
        return value
    if path[:1] != ("metadata",):
        return MASK
    if path[1:2] != ("annotations",) or not isinstance(value, str):
        return value
    # Tools keep whole copies of an object there, which may hold values that have since been rotated.
    return MASK if len(value) > _LONGEST_PLAIN_NOTE or "{" in value else scrub(value, *secrets)


def masked_pair(before: Manifest | None, after: Manifest | None) -> tuple[Manifest | None, Manifest | None]:
    """Two versions of an object, fit to print. A Secret's changed values still differ."""
    if not (is_secret(before) or is_secret(after)):
        return before, after
    old, new = (version and masked_value(version, (), (before, after)) for version in (before, after))
    if before and after and old and new:
        for key, value in before.get("data", {}).items():
            if after.get("data", {}).get(key, value) != value:
                old["data"][key], new["data"][key] = f"{MASK} (before)", f"{MASK} (after)"
    return old, new
