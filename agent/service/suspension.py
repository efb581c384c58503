"""A suspended app is not synced by any agent. The mark is a ConfigMap beside the app's record."""

from contextlib import suppress

import msgspec

from cede.agent.apps.target import Target
from cede.agent.clock import timestamp
from cede.agent.cluster.errors import Forbidden
from cede.agent.state.store import ROLE_LABEL, state_name
from cede.config.manifest import Manifest, ObjectKey, dig
from cede.config.names import APP_LABEL, CONTROLLER_MANAGER
from cede.diffing.results import Result

ROLE = "suspension"
_FORMAT_VERSION = "1"  # A mark of any version suspends, so that a newer one fails safe.


class Suspension(Result, frozen=True, kw_only=True):
    since: str = ""
    reason: str = ""

    @classmethod
    def of(cls, mark: Manifest) -> "Suspension":
        return msgspec.convert(dig(mark, "data", default={}), cls)

    def __str__(self) -> str:
        return f"suspended since {self.since}" + (f": {self.reason}" if self.reason else "")


def mark_key(target: Target, app: str) -> ObjectKey:
    return ObjectKey("", "ConfigMap", target.settings.state_namespace, f"{state_name(app)}.suspended")


def suspension_of(target: Target, app: str) -> Suspension | None:
    with suppress(Forbidden):
        if mark := target.cluster.get(mark_key(target, app)):
            return Suspension.of(mark)
    return None


def suspend(target: Target, app: str, reason: str = "") -> Suspension:
    """Suspending it again keeps the time, and the reason unless a new one is given."""
    key, before = mark_key(target, app), suspension_of(target, app) or Suspension()
    after = Suspension(since=before.since or timestamp(target.clock()), reason=reason or before.reason)
    labels = {APP_LABEL: state_name(app), ROLE_LABEL: ROLE}
    mark = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": key.name, "namespace": key.namespace, "labels": labels},
        "data": {"version": _FORMAT_VERSION, "app": app, "since": after.since, "reason": after.reason},
    }
    target.ensure_state_namespace()
    target.cluster.apply(mark, CONTROLLER_MANAGER)
    return after


def resume(target: Target, app: str) -> bool:
    """False if it was not suspended."""
    return target.cluster.delete(mark_key(target, app))
