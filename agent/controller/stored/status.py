"""An app's findings in the words of Argo CD's `status`, as a merge patch in which None removes a field."""

from collections.abc import Iterator, Mapping

from cede.agent.controller.reports import Findings
from cede.agent.inspect.status import AppStatus, ObjectStatus
from cede.agent.kube.clock import timestamp
from cede.config.apps.application import Application
from cede.config.files.place import merge_patch
from cede.config.manifest import Manifest, ObjectKey, dig
from cede.diffing.results import Action, Status

_MOST_RESOURCES = 3000  # The object has to fit into etcd.
_MOST_WARNINGS = 10
_LONGEST_MESSAGE = 1000


def status_patch(
    app: Application, findings: Findings, versions: Mapping[ObjectKey, str], live: Manifest, now: float
) -> Manifest | None:
    """None where the `live` status says all this already. Times move only with what they are about."""
    status, stamp = findings.status, timestamp(now)
    revisions = list(findings.commits) if len(findings.commits) > 1 else None
    same_health = dig(live, "health", "status") == status.health
    patch = {
        "sync": {
            "status": str(status.status),
            "revision": next(iter(findings.commits), None),
            "revisions": revisions,
            "comparedTo": None,
        },
        "health": {
            "status": str(status.health),
            "message": None,
            "lastTransitionTime": dig(live, "health", "lastTransitionTime") if same_health else stamp,
        },
        "resources": [_resource(each, versions) for each in status.objects[:_MOST_RESOURCES]] or None,
        "resourceHealthSource": None,  # Each resource's health is in the list itself.
        "conditions": [_since(each, live, stamp) for each in _conditions(app, status)] or None,
    }
    if operation := _operation(findings):
        patch["operationState"] = operation
    return None if merge_patch(live, patch) == live else patch | {"reconciledAt": stamp}


def _resource(each: ObjectStatus, versions: Mapping[ObjectKey, str]) -> Manifest:
    synced = Status.SYNCED if each.action in (Action.NONE, Action.ADOPT) else Status.OUT_OF_SYNC
    health = {"status": str(each.health), **({"message": _cut(each.message)} if each.message else {})}
    fields = {
        **each.key._asdict(),
        "version": versions.get(each.key),
        "status": str(Status.UNKNOWN if each.action in (None, Action.ERROR) else synced),
        "health": each.health and health,
        "requiresPruning": each.action in (Action.PRUNE, Action.KEEP),
    }
    return {name: value for name, value in fields.items() if value}


def _conditions(app: Application, status: AppStatus) -> Iterator[Manifest]:
    """Argo CD's tools tell errors from warnings by how the type ends."""
    if status.error:
        kind = "ComparisonError" if status.status == Status.UNKNOWN else "SyncError"
        yield {"type": "InvalidSpecError" if app.refusal else kind, "message": _cut(status.error)}
    for hold in status.holds:
        yield {"type": "SyncHeldWarning", "message": _cut(hold)}
    for warning in status.warnings[:_MOST_WARNINGS]:
        yield {"type": "ComparisonWarning", "message": _cut(warning)}


def _since(condition: Manifest, live: Manifest, stamp: str) -> Manifest:
    same = (each for each in live.get("conditions") or () if condition.items() <= each.items())
    return next(same, condition | {"lastTransitionTime": stamp})


def _operation(findings: Findings) -> Manifest | None:
    running, last = findings.status.operation, findings.status.last_sync
    if running:
        waiting = f"waiting for {', '.join(running.waiting_for)}" if running.waiting_for else running.phase
        phase, revision, message, ended = "Running", running.revision, running.error or waiting, None
    elif last:
        tally = ", ".join(f"{count} {verb}" for verb, count in sorted(last.counts.items()))
        phase, revision, message, ended = last.outcome, last.revision, last.message or tally, last.time
    else:
        return None
    revision = revision.partition(",")[0]
    stale = dict.fromkeys(("revisions", "resources", "source", "sources"))  # From Argo CD's last sync.
    return {
        "operation": {
            "initiatedBy": {"automated": not findings.manual or None, "username": "cede"},
            "sync": {"revision": revision, **stale},
        },
        "phase": phase,
        "message": _cut(message) or None,
        "startedAt": timestamp(findings.started) if findings.started or not ended else ended,
        "finishedAt": ended,
        "retryCount": None,
        "syncResult": {"revision": revision, **stale},
    }


def _cut(text: str) -> str:
    return text[:_LONGEST_MESSAGE]
