"""What the agent knows, for whatever shows it. Nothing here holds a Secret's value."""

from typing import NamedTuple

from cede.agent.apps.target import Target
from cede.agent.health.verdicts import State, worst
from cede.agent.planning.plan import Plan, describe_source
from cede.agent.planning.status import AppStatus, ObjectStatus, hidden_edits, object_status
from cede.agent.rollout.view import RolloutView
from cede.agent.service.memory import AppMemory
from cede.agent.state.record import Record, SyncEvent
from cede.config.apps.application import Application
from cede.config.errors import CedeError
from cede.config.manifest import ObjectKey
from cede.diffing.results import AppDiff, Result


class Findings(Result, frozen=True, kw_only=True):
    """Of an app's last pass."""

    status: AppStatus  # Without its rollouts' views.
    diff: AppDiff | None = None  # None while no commit has been rendered.
    history: tuple[SyncEvent, ...] = ()
    contested: tuple[ObjectKey, ...] = ()  # Objects that a controller keeps changing back.


class AppReport(Result, frozen=True, kw_only=True):
    name: str
    project: str
    automated: bool
    schedule: str
    next_run: float | None
    replica: str  # The one that keeps it.
    syncing: bool
    findings: Findings | None  # None on every other replica, and before the first pass.
    rollouts: tuple[ObjectKey, ...]


class Weight(NamedTuple):
    time: float
    percent: float


class LoanEvent(NamedTuple):
    time: float
    route: ObjectKey
    lent: bool  # False for the hand-back.


class RolloutReport(Result, frozen=True, kw_only=True):
    app: str
    view: RolloutView
    weights: tuple[Weight, ...]  # Each change, oldest first, since this replica took the app.
    loans: tuple[LoanEvent, ...] = ()  # Likewise.


def findings_of_plan(plan: Plan, memory: AppMemory) -> Findings:
    diff, summary = plan.report(), plan.record.summary
    objects = [memory.statuses[step.key] for step in plan.applies if step.wanted.tracked]
    leaving = [object_status(each.entry.key, each.live, each.diff) for each in plan.removals if each.diff]
    status = AppStatus(
        name=diff.name,
        status=diff.status,
        health=_health(objects),
        source=diff.source,
        revision=diff.revision,
        synced_revision=summary.revision,
        last_sync=next(iter(summary.history), None),
        objects=(*objects, *leaving),
        warnings=(*diff.warnings, *hidden_edits(diff)),
    )
    return Findings(status=status, diff=diff, history=summary.history)


def findings_of_record(target: Target, app: Application, record: Record) -> Findings:
    summary = record.summary
    found = target.live.read(dict.fromkeys(key for key, entry in record.entries.items() if not entry.retired))
    objects = [
        object_status(key, live, None) for key, live in found.items() if not isinstance(live, CedeError)
    ]
    status = AppStatus(
        name=app.name,
        health=_health(objects) if objects else State.UNKNOWN,
        source=describe_source(app),
        synced_revision=summary.revision,
        last_sync=next(iter(summary.history), None),
        objects=tuple(objects),
    )
    return Findings(status=status, history=summary.history)


def _health(objects: list[ObjectStatus]) -> State:
    """As `app_health`, to which a missing object counts only if all are missing."""
    states = {each.health for each in objects}
    if states == {State.MISSING}:
        return State.MISSING
    return worst(state for state in states if state and state != State.MISSING)
