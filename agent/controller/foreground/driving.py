"""Drives one rollout after `cede rollout` has stored a request, where nothing else will."""

import time
from contextlib import closing, suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from cede.agent.apps.target import Target
from cede.agent.operations.result import Result
from cede.agent.operations.syncs import Syncs, SyncStatus
from cede.agent.plan.recorded import plan_of_last_hooks
from cede.agent.store.shared_lease import Busy
from cede.agent.sync.outcomes import Progress, SyncResult
from cede.config.apps.application import Application
from cede.config.manifest import ObjectKey, dig
from cede.config.names import FINALIZER

if TYPE_CHECKING:
    from cede.agent.operations.rollout import RolloutStatus

from cede.agent.controller.foreground.loop import Loop


def drive_if_unattended(
    target: Target, key: ObjectKey, *, timeout: float, progress: Progress
) -> "RolloutStatus | None":
    """None where something else is running this rollout: an agent, a sync, or another controller."""
    live = target.reader.get(key)
    if live is None or not target.drives(live):
        return None
    apps = [summary for summary in target.records.summaries() if key in summary.rollouts]
    if not apps and FINALIZER not in dig(live, "metadata", "finalizers", default=[]):
        return None  # cede has never had anything to do with it.
    with closing(Loop(target, apps[0].app if apps else str(key), timeout, progress)) as loop:
        if not _acquire_if_unattended(loop):
            return None
        loop.drive([key])
        status = loop.rollouts[key].status
        if apps and apps[0].running and status.finished:
            result = _end_sync(loop, apps[0].app, progress)
            if result.outcome != "Succeeded" and not status.failed:
                return replace(status, failed=True, message=f"promoted, but the sync of {result.name} failed")
        return status


def _acquire_if_unattended(loop: Loop) -> bool:
    """False once the holder shows that it is alive. A dead holder's Lease is waited out."""
    first = None
    while True:
        with suppress(Busy), loop.lease.hold():
            return True
        first = first or loop.lease.current.last_renewal
        if loop.lease.current.last_renewal != first:
            return False
        time.sleep(0.2)


def _end_sync(loop: Loop, name: str, progress: Progress) -> SyncResult:
    """The hooks that were waiting for the rollout run from the record."""
    syncs = Syncs(loop.target, progress)

    def reconcile() -> Result[SyncStatus]:
        record = loop.target.records.load(name)
        plan, running = plan_of_last_hooks(Application(name), record), record.summary.running
        if plan and running:
            return syncs.advance(plan, running.request, lambda step: step, heals=False)
        if running:
            progress(f"the sync of {name} is not over: an agent or `cede sync` carries it on")
        return Result(SyncStatus(SyncResult(name=name, outcome="Succeeded"), record))

    return loop.sync(reconcile).result
