"""A command's stand-in for the agent's queues: it calls the same reconcilers, in a loop, until they rest."""

import threading
import time
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from cede.agent.apps.registry import Registry
from cede.agent.apps.target import Target
from cede.agent.kube.errors import Conflict, Forbidden, may_pass
from cede.agent.operations.app import AppReconciler
from cede.agent.operations.result import Result
from cede.agent.operations.syncs import Syncs, SyncStatus
from cede.agent.plan.recorded import plan_of_last_hooks
from cede.agent.plan.steps import Choices
from cede.agent.store.lease import LeaseError
from cede.agent.store.operation import SyncRequest
from cede.agent.store.shared_lease import Busy
from cede.agent.sync.outcomes import Progress, RolloutResult, SyncResult
from cede.agent.sync.starting import new_request
from cede.config.apps.application import Application
from cede.config.errors import CedeError
from cede.config.manifest import ObjectKey, dig
from cede.config.names import DRIVEN_KINDS, FINALIZER

if TYPE_CHECKING:
    from cede.agent.operations.rollout import RolloutReconciler, RolloutStatus

_FIRST_PAUSE, _LONGEST_PAUSE = 0.03, 1.0
_HOLDERS_TURN = 2.0  # To take up a stored request, before it is asked for the Lease.


@dataclass
class _Poll:
    """With no watches, what has not changed is looked at less and less often."""

    due: float = 0.0
    pause: float = _FIRST_PAUSE
    seen: object = None

    def note(self, seen: object, requeue_after: float | None) -> None:
        self.pause = min(self.pause * 1.3, _LONGEST_PAUSE) if seen == self.seen else _FIRST_PAUSE
        self.seen = seen
        self.due = time.monotonic() + min(self.pause, self.pause if requeue_after is None else requeue_after)


class _Loop:
    def __init__(self, target: Target, app: str, timeout: float, progress: Progress) -> None:
        self.target, self.lease, self._app, self._progress = target, target.lease(app), app, progress
        self.rollouts: dict[ObjectKey, Result[RolloutStatus]] = {}
        self._deadline = time.monotonic() + timeout
        self._reconcilers: dict[ObjectKey, tuple[RolloutReconciler, _Poll]] = {}
        self._news, self._trouble = threading.Event(), ""
        self.lease.keep(self, True)

    @property
    def remaining(self) -> float:
        return max(self._deadline - time.monotonic(), 0)

    def sync(self, reconcile: Callable[[], Result[SyncStatus] | None]) -> SyncStatus:
        """Until the sync ends, or waits for a rollout that needs a promote or outlasts the timeout."""
        poll, status, began = _Poll(), None, False
        while True:
            if poll.due <= time.monotonic():
                try:
                    result = reconcile()
                    status, began = result.status if result else status, True
                    if result and result.status.waiting is None:
                        return result.status
                    poll.note(status and str(status.waiting), result.requeue_after if result else None)
                except CedeError as error:
                    self._bear(error, began=began or self.lease.held)
                    poll.note(str(error), None)
            if status and status.waiting:
                self._step(status.record.summary.rollouts)
                keys = status.waiting.keys
                if not status.waiting.timed and (not self.remaining or all(map(self._waits_for_user, keys))):
                    return status
            self._sleep(poll.due)

    def drive(self, keys: Iterable[ObjectKey]) -> tuple[RolloutResult, ...]:
        """Until each has ended or waits for the user. One that runs out of time counts as failed."""
        self.rollouts, keys = {}, sorted(keys)
        for _, poll in self._reconcilers.values():
            poll.due = 0
        while self._step(keys) and self.remaining:
            self._sleep(self._deadline)
        results = (_result(key, self.rollouts[key].status, late=not self._is_over(key)) for key in keys)
        return tuple(each for each in results if each.phase != "Deleted")

    def close(self) -> None:
        self.lease.release()

    def _step(self, keys: Iterable[ObjectKey]) -> bool:
        """Returns whether any of them goes on."""
        for key in keys:
            from cede.agent.operations.rollout import (
                RolloutReconciler,
            )  # Slow to import, and most apps have none.

            if key not in self._reconcilers:
                poll = _Poll()
                self._reconcilers[key] = (
                    RolloutReconciler(self.target, self._app, key, partial(self._wake, poll)),
                    poll,
                )
            reconciler, poll = self._reconcilers[key]
            if poll.due > time.monotonic():
                continue
            try:
                result = self.rollouts[key] = reconciler.reconcile()
            except CedeError as error:
                self._bear(error, began=True)
                poll.note(str(error), None)
                continue
            if (line := str(_result(key, result.status))) != poll.seen and result.status.phase != "Deleted":
                self._progress(line)
            poll.note(line, result.requeue_after)
        return not all(map(self._is_over, keys))

    def _is_over(self, key: ObjectKey) -> bool:
        """The old pods' scale-down is waited for only if there is time."""
        if (result := self.rollouts.get(key)) is None:
            return False
        return result.status.settled or (result.status.finished and result.status.next_step >= self.remaining)

    def _waits_for_user(self, key: ObjectKey) -> bool:
        status = self.rollouts[key].status if key in self.rollouts else None
        return status is not None and status.waiting_for_user and status.settled

    def _bear(self, error: CedeError, *, began: bool) -> None:
        """Once something has been written, a passing fault must not leave it half done."""
        passing = isinstance(error, Conflict | LeaseError) or (began and may_pass(error))
        if not (passing and self.remaining):
            raise error
        if may_pass(error) and error.what != self._trouble:
            self._trouble = error.what
            self._progress(f"trying again: {error.where}: {error.what}")

    def _wake(self, poll: _Poll, _: float) -> None:
        poll.due = 0
        self._news.set()

    def _sleep(self, until: float) -> None:
        soonest = min([until, *(poll.due for _, poll in self._reconcilers.values())])
        self._news.wait(max(soonest - time.monotonic(), 0))
        self._news.clear()


class _Requester:
    """Carries out its own request. While someone else holds the app, it stores the request for them."""

    def __init__(
        self, registry: Registry, app: AppReconciler, choices: Choices, timeout: float, progress: Progress
    ) -> None:
        self._registry, self._app, self._progress = registry, app, progress
        self._new: Callable[[], SyncRequest] = lambda: new_request(
            registry.rendered(app.app.name), choices, timeout
        )
        self.request, self._stored_at = self._new(), 0.0
        self._stored: SyncRequest | None = None

    def reconcile(self) -> Result[SyncStatus] | None:
        app = self._app
        try:
            result = app.reconcile(self.request)
        except Busy as busy:
            if not app.syncs.has_begun(self.request):
                self._store(busy)
            raise
        if app.needs_fetch:
            self._registry.fetch(app.entry)
            self.request = replace(self._new(), id=self.request.id)
        elif app.syncs.has_begun(self.request):
            self.close()
        return Result(result.status.sync, result.requeue_after) if result.status.sync else None

    def close(self) -> None:
        stored, self._stored = self._stored, None
        if stored:
            self._app.target.lease(self._app.app.name).asking = False
            with suppress(CedeError):  # It expires.
                self._app.target.marks.drop_request(self._app.app.name, stored)

    def _store(self, busy: Busy) -> None:
        target, name = self._app.target, self._app.app.name
        if self._stored is None:
            self._progress(f"{busy.what}, and is asked to carry out this sync")
            self._stored_at = time.monotonic()
        if self._stored != self.request:
            self._stored = self.request
            with suppress(Forbidden):
                target.marks.store_request(
                    name, replace(self.request, expires=target.clock() + self.request.timeout)
                )
        target.lease(name).asking = time.monotonic() - self._stored_at > _HOLDERS_TURN


def sync(
    registry: Registry, name: str, choices: Choices, *, wait: bool, timeout: float, progress: Progress
) -> SyncResult:
    """Raises `CedeError` where the sync could not be tried, or lost the cluster for good on the way."""
    rendered = registry.rendered(name)
    app = AppReconciler(registry, registry.apps[name], timeout=timeout, progress=progress, driving=wait)

    def carry_out() -> SyncStatus:
        with closing(_Requester(registry, app, choices, timeout, progress)) as requester:
            return loop.sync(requester.reconcile)

    with closing(_Loop(app.target, name, timeout, progress)) as loop:
        status = carry_out()
        result = status.result
        keys = {key for key in (*rendered.desired.objects, *status.record.entries) if key[:2] in DRIVEN_KINDS}
        if result.outcome != "Succeeded" or not (status.waiting or (wait and keys)):
            return result
        ended = loop.drive(keys if wait or not status.waiting else status.waiting.keys)
        # The old revision's objects may be free to go now, and another controller's fields to be taken back.
        follows = any(each.status.followed for each in loop.rollouts.values())
        more = not status.waiting and (follows or any(each.result == "kept" for each in result.objects))
        if more and app.target.records.load(name).resource_version == status.record.resource_version:
            app.memory.steps.clear()
            again = carry_out().result
            objects = {each.key: each for each in result.objects if each.result != "kept"}
            objects |= {each.key: each for each in again.objects}
            unchanged = sum(x.tracked and key not in objects for key, x in rendered.desired.objects.items())
            result = replace(again, objects=tuple(objects.values()), unchanged=unchanged)
        outcome = "Failed" if any(each.failed for each in ended) else result.outcome
        return replace(result, rollouts=ended, outcome=outcome, waiting_for=str(status.waiting or ""))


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
    with closing(_Loop(target, apps[0].app if apps else str(key), timeout, progress)) as loop:
        if not _acquire_if_unattended(loop):
            return None
        loop.drive([key])
        status = loop.rollouts[key].status
        if apps and apps[0].running and status.finished:
            _end_sync(loop, apps[0].app, progress)
        return status


def _acquire_if_unattended(loop: _Loop) -> bool:
    """False once the holder shows that it is alive. A dead holder's Lease is waited out."""
    first = None
    while True:
        with suppress(Busy), loop.lease.hold():
            return True
        first = first or loop.lease.current.last_renewal
        if loop.lease.current.last_renewal != first:
            return False
        time.sleep(0.2)


def _end_sync(loop: _Loop, name: str, progress: Progress) -> None:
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

    loop.sync(reconcile)


def _result(key: ObjectKey, status: "RolloutStatus", *, late: bool = False) -> RolloutResult:
    return RolloutResult(
        kind=key.kind,
        namespace=key.namespace,
        name=key.name,
        phase=status.phase,
        message=f"timed out: {status.message}" if late else status.message,
        failed=late or status.failed,
    )
