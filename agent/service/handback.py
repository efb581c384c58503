"""The hand-back of a rollout that another controller ran.

It works from the record alone, so it needs neither Git nor selfHeal, and deploys no commit.
"""

from collections.abc import Iterable
from functools import cache

from cede.agent.apps.desired import Desired, Wanted
from cede.agent.apps.workspace import Prepared
from cede.agent.cluster.errors import Conflict
from cede.agent.planning.claims import Claims
from cede.agent.planning.comparing import Comparer
from cede.agent.planning.plan import Plan
from cede.agent.planning.replicas import ReplicaKeepers
from cede.agent.planning.steps import Choices
from cede.agent.service.site import Site
from cede.agent.sources.renderer import Rendering
from cede.agent.state.record import Record
from cede.agent.sync.patience import Patience
from cede.agent.sync.writing import Writer
from cede.config.apps.application import Application
from cede.config.apps.sync_options import options_for
from cede.config.manifest import Manifest, ObjectKey, Origin, api_version
from cede.config.names import DRIVEN_KINDS
from cede.diffing import ownership
from cede.diffing.rules import Jq

_PATIENCE = 30.0
_NEVER_ROUTES = {("", "ConfigMap"), ("", "Secret"), ("", "ServiceAccount"), ("apps", "Deployment")}


def hand_back(
    site: Site, app: Application, record: Record, keys: Iterable[ObjectKey], jq: Jq
) -> list[ObjectKey]:
    """Of `keys`, restores those that a rollout manager still holds though its rollout is at rest."""
    target = site.target
    recorded = _recorded(app, record, (key for key in keys if _may_be_borrowed(key)))
    found = target.live.read({key: api_version(each.manifest) for key, each in recorded.items()})
    borrowed = {key: live for key, live in found.items() if isinstance(live, dict) and _is_borrowed(live)}
    if not borrowed:
        return []
    desired = Desired(
        {key: recorded[key] for key in borrowed} | _recorded(app, record, record.summary.rollouts)
    )
    claims = Claims(target, desired, cache(target.cluster.get))
    keepers = ReplicaKeepers(target.live, desired, set())
    comparer = Comparer(target, claims, keepers, app.ignore_rules, jq, validate_new=False)
    steps = [comparer.compare(recorded[key], live, record.entries[key]) for key, live in borrowed.items()]
    owed = [step for step in steps if step.diff.stale_managers and not step.error]
    if not owed:
        return []
    with site.tenure(app.name).work(syncing=True) as lease:
        if site.direct_records.version(app.name) != record.resource_version:
            raise Conflict("the app was synced meanwhile", status=409, where=f"app {app.name}")
        prepared = Prepared(app, target, Rendering((), ()), desired)
        plan = Plan(prepared, record, Choices(syncing=True), comparer, owed, [])
        writer = Writer(target.cluster.guarded(lease.check), plan, Patience(_PATIENCE, lambda _: None))
        for step in owed:
            writer.apply(step)
    return [step.key for step in owed]


def _recorded(app: Application, record: Record, keys: Iterable[ObjectKey]) -> dict[ObjectKey, Wanted]:
    """An object that a sync has begun on is that sync's to finish."""
    entries = (record.entries[key] for key in keys if key in record.entries)
    return {
        entry.key: Wanted(entry.key, manifest, Origin("the record"), options_for(app.options, manifest))
        for entry in entries
        if not entry.pending and (manifest := entry.synced())
    }


def _may_be_borrowed(key: ObjectKey) -> bool:
    return key.group_kind not in _NEVER_ROUTES and key.group_kind not in DRIVEN_KINDS


def _is_borrowed(live: Manifest) -> bool:
    return any(entry.get("manager") in ownership.ROLLOUT_MANAGERS for entry in ownership.entries(live))
