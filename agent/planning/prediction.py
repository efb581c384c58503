"""What applying an object would store. The API server's dry run decides, wherever it can be asked."""

from contextlib import suppress
from dataclasses import dataclass

from cede.agent.cluster.client import Cluster
from cede.agent.cluster.errors import Conflict, Forbidden, Invalid
from cede.agent.lending.portions import guarded
from cede.config.manifest import Manifest, ObjectKey, api_version
from cede.config.names import SYNC_MANAGER
from cede.diffing.fieldsets import FieldSet
from cede.diffing.merging import merged, without
from cede.diffing.versions import Versions

# Refusals of a new object that end when the one it replaces has gone.
_HELD_BY_THE_OLD = ("already allocated", "exceeded quota")


@dataclass(frozen=True)
class Prediction:
    result: Manifest
    refusal: Forbidden | None = None  # Set where cede had to work the result out by itself.


def predict(cluster: Cluster, versions: Versions, sent: Manifest, removals: FieldSet) -> Prediction:
    try:
        return Prediction(_ask(cluster, versions, sent, removals))
    except Forbidden as refusal:
        return Prediction(merged(versions, sent, removals), refusal)


def check_creatable(cluster: Cluster, sent: Manifest) -> None:
    """For an object that is to be deleted first. The server validates before it finds the name taken."""
    try:
        with suppress(Conflict, Forbidden):
            cluster.create(sent, SYNC_MANAGER, dry_run=True)
    except Invalid as error:
        if not any(phrase in error.what for phrase in _HELD_BY_THE_OLD):
            raise


def _ask(cluster: Cluster, versions: Versions, sent: Manifest, removals: FieldSet) -> Manifest:
    if not removals:
        return cluster.apply(guarded(sent, versions.live), SYNC_MANAGER, dry_run=True)
    # A dry run cannot change owners first, so it keeps these fields, and may be invalid for that reason.
    result = None
    with suppress(Invalid):
        result = cluster.apply(guarded(sent, versions.live), SYNC_MANAGER, dry_run=True)
    expected = without(result, removals) if result else merged(versions, sent, removals)
    if expected == result:
        return expected
    # The server then validates the outcome, and fills in the defaults of what was removed.
    patch = [{"op": "add", "path": _pointer(name), "value": value} for name, value in expected.items()]
    patch += [{"op": "remove", "path": _pointer(name)} for name in versions.live.keys() - expected.keys()]
    return cluster.patch(
        ObjectKey.of(sent), patch, SYNC_MANAGER, kind="json", version=api_version(sent), dry_run=True
    )


def _pointer(name: str) -> str:
    return "/" + name.replace("~", "~0").replace("/", "~1")
