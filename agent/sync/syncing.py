"""One app's sync from start to finish: plan, check, take the Lease, carry out, and wait if asked."""

from dataclasses import replace

import msgspec

from cede.agent.apps.fleet import Fleet
from cede.agent.cluster.client import Cluster
from cede.agent.planning.plan import Plan
from cede.agent.planning.planner import make_plan
from cede.agent.planning.steps import Choices
from cede.agent.sync.executor import Executor
from cede.agent.sync.outcomes import Done, Progress, SyncResult
from cede.agent.sync.patience import Patience
from cede.agent.sync.permissions import require_permissions
from cede.agent.sync.waiting import Attendant
from cede.config.errors import UnsupportedError
from cede.config.names import DRIVEN_KINDS
from cede.diffing.results import Action


def sync_app(
    fleet: Fleet, name: str, choices: Choices, *, wait: bool, timeout: float, progress: Progress
) -> SyncResult:
    """Raises `CedeError` where the sync could not be tried, or lost the cluster on the way."""
    choices = replace(choices, syncing=True)
    plan = make_plan(fleet, name, choices)
    rollouts = {
        key
        for key in (*plan.prepared.desired.objects, *plan.record.entries)
        if key.group_kind in DRIVEN_KINDS
    }
    if not may_start(plan, driving=wait) or not (plan.has_work or (wait and rollouts)):
        return result_of(plan, [])
    target = plan.prepared.target
    with target.lease(name) as lease:
        attendant = Attendant(target, lease, sorted(rollouts), progress)
        patience = Patience(timeout, progress, attendant.step)
        cluster = target.cluster.guarded(lease.check)
        if plan.has_work and not lease.try_acquire(ask=True):
            progress(f"waiting for {lease.holder} to hand over the Lease")
            lease.acquire(timeout)
        if plan.has_work and target.records.version(name) != plan.record.resource_version:
            fleet = fleet.refreshed()  # Someone has synced meanwhile, and perhaps a later commit.
            plan = make_plan(fleet, name, choices)
        result = result_of(plan, carry_out(plan, cluster, patience))
        if not (wait and rollouts) or result.outcome != "Succeeded":
            return result
        ended = attendant.finish(patience)
        # The old revision's objects may be free to go now, and another controller's fields to be taken back.
        if attendant.follows or any(each.diff and each.diff.action == Action.KEEP for each in plan.removals):
            result = _sync_again(fleet, plan, result, attendant, patience)
        outcome = "Failed" if any(each.failed for each in ended) else result.outcome
        return msgspec.structs.replace(result, rollouts=ended, outcome=outcome)


def _sync_again(
    fleet: Fleet, first: Plan, result: SyncResult, attendant: Attendant, patience: Patience
) -> SyncResult:
    lease, target = attendant.lease, first.prepared.target
    if not (lease.held or lease.try_acquire()):
        return result
    plan = make_plan(fleet, first.record.app, first.choices)
    if plan.record.summary.revision not in (first.record.summary.revision, plan.prepared.rendering.revision):
        return result  # Someone has synced another commit meanwhile.
    earlier = [each for each in result.objects if each.result != "kept"]
    return result_of(plan, earlier + carry_out(plan, target.cluster.guarded(lease.check), patience))


def may_start(plan: Plan, *, driving: bool) -> bool:
    """Everything that can be checked before the first write. Raises for what is no one object's fault."""
    if plan.has_work:
        require_permissions(plan, driving=driving)
    if plan.choices.keep_going:
        return True
    for step in plan.errors:
        if isinstance(step.error, UnsupportedError):
            raise step.error
    return not plan.errors


def carry_out(plan: Plan, cluster: Cluster, patience: Patience) -> list[Done]:
    """`cluster` is guarded by the app's Lease."""
    if not plan.has_work or (plan.errors and not plan.choices.keep_going):
        return []
    return Executor(plan, cluster, patience).run()


def result_of(plan: Plan, done: list[Done]) -> SyncResult:
    objects = [*done, *(Done.of(step.key, "failed", step.error) for step in plan.errors)]
    if plan.errors and not done:
        objects += [
            Done.of(step.key, "skipped", "nothing is applied while an object is invalid")
            for step in plan.writes
            if not step.error
        ]
    handled = {each.key for each in objects}
    for removal in plan.removals:
        if removal.diff and removal.entry.key not in handled:
            needs_consent = removal.refused and plan.choices.prune
            note = removal.diff.note or "not pruned, because an earlier step failed"
            objects.append(Done.of(removal.entry.key, "failed" if needs_consent else "kept", note))
    return SyncResult(
        name=plan.record.app,
        outcome="Failed" if any(each.result == "failed" for each in objects) else "Succeeded",
        revision=plan.prepared.rendering.revision,
        objects=tuple(objects),
        unchanged=sum(step.wanted.tracked and step.key not in handled for step in plan.applies),
        warnings=plan.warnings,
    )
