"""Drives rollouts from a command, for as long as it runs. This works from the cluster alone, without Git."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from cede.agent.apps.target import Target
from cede.agent.cluster.client import Cluster
from cede.agent.health.rules import health_of
from cede.agent.health.verdicts import State
from cede.agent.health.waits import Pause, pause_of
from cede.agent.rollout.authority import who_drives
from cede.agent.state.lease import Lease
from cede.agent.sync.outcomes import Progress, RolloutResult
from cede.agent.sync.patience import Patience
from cede.config.manifest import Manifest, ObjectKey, dig
from cede.config.names import FINALIZER
from cede.config.settings import Settings

if TYPE_CHECKING:
    from cede.agent.rollout.driver import Driver, Outcome

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0


@dataclass
class _Attended:
    result: RolloutResult
    outcome: "Outcome | None" = None  # Where cede drove it.
    done: bool = False  # Nothing more will happen without the user.
    due: float = 0.0
    pause: float = _FIRST_PAUSE


class Attendant:
    """Drives while it holds the Lease. Otherwise, and for another controller's rollouts, it only looks on."""

    def __init__(self, target: Target, lease: Lease, keys: Sequence[ObjectKey], progress: Progress) -> None:
        self._target, self.lease, self._progress = target, lease, progress
        self._rollouts = {key: _Attended(_result(key, "Progressing")) for key in keys}
        self.follows = False

    def step(self) -> None:
        for key, attended in self._rollouts.items():
            if attended.due <= time.monotonic():
                self._attend(key, attended)

    def finish(self, patience: Patience) -> tuple[RolloutResult, ...]:
        """Until each has ended or waits for the user. One that runs out of time counts as failed."""
        for attended in self._rollouts.values():
            attended.due, attended.done = 0, False
        while True:
            if self.lease.held and self.lease.wanted:
                self.lease.release()
            elif not self.lease.held:
                self.lease.try_acquire()
            self.step()
            waiting = {
                key: each for key, each in self._rollouts.items() if not _is_over(each, patience.remaining)
            }
            if not waiting or not patience.remaining:
                break
            time.sleep(
                min(max(min(each.due for each in waiting.values()) - time.monotonic(), 0), patience.remaining)
            )
        for key, each in waiting.items():
            each.result = _result(key, each.result.phase, f"timed out: {each.result.message}", failed=True)
        return tuple(each.result for each in self._rollouts.values() if each.result.phase != "Deleted")

    def outcome(self, key: ObjectKey) -> "Outcome | None":
        return self._rollouts[key].outcome

    @cached_property
    def _driver(self) -> "Driver":
        from cede.agent.analysis.runs import Analyses
        from cede.agent.lending.lender import Lender
        from cede.agent.rollout.driver import Driver

        target = self._target
        cluster = target.cluster.guarded(self.lease.check)
        lender = Lender(cluster, target.records, target.clock)
        analyses = Analyses(cluster, target.clock, permits_local=target.permits_local)
        return Driver(cluster, lender, clock=target.clock, settle=target.settings.settle, analyses=analyses)

    def _attend(self, key: ObjectKey, attended: _Attended) -> None:
        target, before = self._target, attended.result
        live = target.cluster.get(key)
        ours = (
            live is not None
            and who_drives(target.cluster, live, target.settings.rollouts, target.clock).drives
        )
        wake_in = None
        if live is None:
            attended.result, attended.done = _result(key, "Deleted"), True
        elif ours and self.lease.held:
            outcome = attended.outcome = self._driver.reconcile(key)
            attended.result = _result(key, outcome.phase, outcome.message, failed=outcome.failed)
            attended.done = not outcome.measuring and (
                outcome.at_rest or outcome.waiting_for_user or (outcome.failed and outcome.wake_in is None)
            )
            wake_in = outcome.wake_in
        else:
            self.follows |= not ours
            if not ours and self.lease.held and FINALIZER in dig(live, "metadata", "finalizers", default=[]):
                self._driver.let_go(key)
            attended.result, attended.done = _seen(key, live, target.cluster)
        attended.pause = (
            _FIRST_PAUSE if attended.result != before else min(attended.pause * 1.3, _LONGEST_PAUSE)
        )
        attended.due = time.monotonic() + min(attended.pause, _LONGEST_PAUSE if wake_in is None else wake_in)
        if attended.result != before and live is not None:
            self._progress(str(attended.result))


def drive_if_unattended(
    cluster: Cluster,
    settings: Settings,
    key: ObjectKey,
    *,
    timeout: float,
    progress: Progress = lambda line: None,
) -> "Outcome | None":
    """None where something else is running this rollout: an agent, a sync, or another controller."""
    live = cluster.get(key)
    if live is None or not who_drives(cluster, live, settings.rollouts, time.time).drives:
        return None
    with ThreadPoolExecutor(1) as pool:
        target = Target(cluster, settings, pool)
        apps = [summary.app for summary in target.records.summaries() if key in summary.rollouts]
        if not apps and FINALIZER not in dig(live, "metadata", "finalizers", default=[]):
            return None  # cede has never had anything to do with it.
        with target.lease(apps[0] if apps else str(key)) as lease:
            if not lease.acquire_if_unattended():
                return None
            attendant = Attendant(target, lease, [key], progress)
            attendant.finish(Patience(timeout, progress))
            return attendant.outcome(key)


def _is_over(attended: _Attended, remaining: float) -> bool:
    """The old pods' scale-down is waited for only if there is time."""
    outcome = attended.outcome
    return attended.done or bool(outcome and outcome.finished and (outcome.wake_in or 0) >= remaining)


def _seen(key: ObjectKey, live: Manifest, cluster: Cluster) -> tuple[RolloutResult, bool]:
    health = health_of(live, cluster.get)
    assert health is not None
    done = health.state != State.PROGRESSING and pause_of(live) in (None, Pause.PERSON)
    phase = "Paused" if health.state == State.SUSPENDED else health.state.value
    return _result(key, phase, health.message, failed=health.state == State.DEGRADED), done


def _result(key: ObjectKey, phase: str, message: str = "", *, failed: bool = False) -> RolloutResult:
    return RolloutResult(
        kind=key.kind, namespace=key.namespace, name=key.name, phase=phase, message=message, failed=failed
    )
