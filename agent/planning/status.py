"""An app at a glance. These are the shapes of `cede status -o json`."""

from collections.abc import Iterable

from cede.agent.apps.target import Target
from cede.agent.health.rules import app_health, counted_health
from cede.agent.health.verdicts import State
from cede.agent.lending.lender import Lender
from cede.agent.planning.plan import Plan
from cede.agent.rollout.view import RolloutView, describe
from cede.agent.state.record import Record, SyncEvent
from cede.config.errors import CedeError
from cede.config.manifest import Manifest, ObjectKey
from cede.config.names import DRIVEN_KINDS
from cede.diffing.results import SCHEMA_VERSION, Action, AppDiff, ObjectDiff, Result, Status


class ObjectStatus(Result, frozen=True, kw_only=True):
    group: str
    kind: str
    namespace: str
    name: str
    action: Action | None  # What a sync would do; null where Git was not read.
    health: State | None  # Null for a kind that has none.
    message: str = ""

    @property
    def key(self) -> ObjectKey:
        return ObjectKey(self.group, self.kind, self.namespace, self.name)


class AppStatus(Result, frozen=True, kw_only=True):
    name: str
    status: Status = Status.UNKNOWN
    health: State = State.UNKNOWN
    source: str = ""
    revision: str = ""  # Git's, where it was read.
    synced_revision: str = ""
    last_sync: SyncEvent | None = None
    objects: tuple[ObjectStatus, ...] = ()
    rollouts: tuple[RolloutView, ...] = ()
    warnings: tuple[str, ...] = ()
    suspended: bool = False
    holds: tuple[str, ...] = ()  # Why an agent would not sync it now.
    error: str = ""


class StatusReport(Result, frozen=True, kw_only=True):
    version: int = SCHEMA_VERSION
    apps: tuple[AppStatus, ...]


def status_from_plan(plan: Plan) -> AppStatus:
    diff, summary = plan.report(), plan.record.summary
    pairs = [(step.diff, step.live) for step in plan.applies if step.wanted.tracked]
    leaving = [(each.diff, each.live) for each in plan.removals if each.diff]
    return AppStatus(
        name=diff.name,
        status=diff.status,
        health=app_health(live for _, live in pairs),
        source=diff.source,
        revision=diff.revision,
        synced_revision=summary.revision,
        last_sync=next(iter(summary.history), None),
        objects=tuple(object_status(each.key, live, each) for each, live in (*pairs, *leaving)),
        rollouts=_rollouts(plan.prepared.target, (live for _, live in (*pairs, *leaving))),
        warnings=(*diff.warnings, *hidden_edits(diff)),
    )


def hidden_edits(diff: AppDiff) -> list[str]:
    return [
        f"{each.key}: {change.by} hides a Git edit to {change.path}"
        for each in diff.objects
        for change in each.kept
        if change.hides_git_edit
    ]


def status_from_record(target: Target, record: Record, error: str = "") -> AppStatus:
    """All that can be said without Git."""
    found = target.live.read(dict.fromkeys(key for key, entry in record.entries.items() if not entry.retired))
    objects = {key: live for key, live in found.items() if not isinstance(live, CedeError)}
    return AppStatus(
        name=record.app,
        health=app_health(objects.values()) if objects else State.UNKNOWN,
        source=record.summary.source,
        synced_revision=record.summary.revision,
        last_sync=next(iter(record.summary.history), None),
        objects=tuple(object_status(key, live, None) for key, live in objects.items()),
        rollouts=_rollouts(target, objects.values()),
        warnings=tuple(dict.fromkeys(str(each) for each in found.values() if isinstance(each, CedeError))),
        error=error,
    )


def object_status(key: ObjectKey, live: Manifest | None, diff: ObjectDiff | None) -> ObjectStatus:
    health = counted_health(live) if live else None
    return ObjectStatus(
        **key._asdict(),
        action=diff.action if diff else None,
        health=State.MISSING if live is None else health.state if health else None,
        message=(diff.note if diff else "") or (health.message if health else ""),
    )


def _rollouts(target: Target, objects: Iterable[Manifest | None]) -> tuple[RolloutView, ...]:
    lender, settings = Lender(target.cluster, target.records, target.clock), target.settings
    return tuple(
        describe(
            target.cluster, lender, live, mode=settings.rollouts, clock=target.clock, settle=settings.settle
        )
        for live in objects
        if live and ObjectKey.of(live).group_kind in DRIVEN_KINDS
    )
