"""Analysis runs, as the rollout engine sees them.

There are no AnalysisRun objects. The engine stores each `Run` on the Rollout and passes it back:

    run, wake_in = analyses.advance(rollout, name, reference, Hashes(stable, latest), stored_or_none)
    ... store `run` if it differs, act on `run.phase`, and call again within `wake_in` seconds ...
    run = analyses.stop(rollout, name, run)  # Once it has finished, or is no longer wanted.

Failed and Error should abort a rollout, and Inconclusive should pause it. `run.message` says why.
Metrics that come from elsewhere than templates go through `advance_plan` in the same way.
"""

import secrets
import time
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from cede.agent.analysis.flights import Flights
from cede.agent.analysis.masking import presentable
from cede.agent.analysis.providers.protocol import Task
from cede.agent.analysis.providers.registry import PROVIDERS
from cede.agent.analysis.state import FORMAT, Measurement, MetricState, Run
from cede.agent.analysis.verdicts import ERROR_RETRY, add_measurement, conclude, due_at, end
from cede.agent.clock import Clock
from cede.agent.cluster.client import Cluster
from cede.agent.cluster.errors import Forbidden
from cede.config.analysis.metrics import Metric
from cede.config.analysis.templates import Hashes, Missing, Plan, check_analysis, plan_analysis
from cede.config.errors import ConfigError
from cede.config.manifest import Manifest, ObjectKey

__all__ = ["Analyses", "Hashes", "Plan", "Run", "check_analysis"]

_POLL = 1.0  # While a measurement is in progress.
_SHORTEST_WAIT = 0.1
_UNRESOLVED_LIMIT = 4  # Like errors of measurement.


class Analyses:
    """Keep one for the life of the process. Thread-safe."""

    def __init__(
        self,
        cluster: Cluster,
        clock: Clock = time.time,
        on_result: Callable[[ObjectKey], None] | None = None,
        permits_local: Callable[[ObjectKey], bool] = lambda _: True,
    ) -> None:
        """`on_result` gets the Rollout's key, on another thread, when there is a result to collect.

        `permits_local` is asked, on such a thread, before a request to a loopback or link-local address.
        """
        self.permits_local = permits_local
        self._cluster = cluster
        self._clock = clock
        self._on_result = on_result or (lambda _: None)
        self._flights = Flights(clock)

    def advance(
        self, rollout: Manifest, run_name: str, reference: Manifest, hashes: Hashes, state: Run | None
    ) -> tuple[Run, float | None]:
        """Collect finished measurements and start those that are due, without waiting for any.

        `reference` is the Rollout's own `analysis` mapping, as written. `state` is what was last stored;
        None begins a new run, which measures nothing until it is passed back (`wake_in` is 0). If the new
        state could not be stored, call again with the old one. `wake_in` is None once the run has finished.
        A broken reference ends the run as Error; only a cluster that cannot be reached raises.
        """
        run = state or self._begin()
        _require_known_format(rollout, run)
        if run.finished:
            return run, None
        if (wait := run.retry_at - self._clock()) > 0:
            return run, wait
        try:
            plan = plan_analysis(rollout, reference, hashes, self._cluster.get)
        except (Missing, Forbidden) as error:  # A sync or an operator may be about to provide it.
            if run.unresolved >= _UNRESOLVED_LIMIT:
                return end(run, "Error", presentable(str(error), ())), None
            run = replace(run, unresolved=run.unresolved + 1, message=presentable(f"waiting for {error}", ()))
            return replace(run, retry_at=self._clock() + ERROR_RETRY), ERROR_RETRY
        except ConfigError as error:
            return end(run, "Error", presentable(str(error), ())), None
        return self.advance_plan(rollout, run_name, plan, state and replace(run, unresolved=0, retry_at=0.0))

    def advance_plan(
        self, owner: Manifest, run_name: str, plan: Plan, state: Run | None
    ) -> tuple[Run, float | None]:
        """`advance`, for metrics that are at hand. `owner` is the object that the run belongs to."""
        run = state or self._begin()
        _require_known_format(owner, run)
        if run.finished:
            return run, None
        known = {each.name: each for each in run.metrics}
        run = replace(
            run, metrics=tuple(_state_of(metric, known.get(metric.name)) for metric in plan.metrics)
        )
        if state is None:
            return run, 0.0  # A Job must not start under an id that may never be stored.
        states = []
        for metric, each in zip(plan.metrics, run.metrics, strict=True):
            if each.phase == "Running" and due_at(metric, each, run.started_at) <= self._clock():
                measurement = self._measurement(owner, run_name, run.id, plan, metric, each.taken)
                each = add_measurement(metric, each, measurement) if measurement else each
            states.append(each)
        advanced = conclude(replace(run, metrics=tuple(states)))
        return advanced, None if advanced.finished else self._wake_in(plan, run, advanced)

    def stop(self, rollout: Manifest, run_name: str, state: Run) -> Run:
        """End a run and delete its unfinished Jobs. It may be repeated. A verdict already reached stays."""
        _require_known_format(rollout, state)
        self._flights.forget(state.id)
        for name in PROVIDERS.keys() & {metric.provider for metric in state.metrics}:
            PROVIDERS[name].stop(self._cluster, rollout, state.id)
        return state if state.finished else end(state, "Successful", "stopped early, with no limit broken")

    def _begin(self) -> Run:
        return Run(FORMAT, secrets.token_hex(8), self._clock())

    def _measurement(
        self, owner: Manifest, run_name: str, run_id: str, plan: Plan, metric: Metric, number: int
    ) -> Measurement | None:
        key = ObjectKey.of(owner)
        local = partial(self.permits_local, key)
        fly = partial(
            self._flights.result, (run_id, metric.name), number, notify=lambda: self._on_result(key)
        )
        task = Task(self._cluster, self._clock, owner, run_name, run_id, plan, metric, number, local, fly)
        return PROVIDERS[metric.provider.name].poll(task)

    def _wake_in(self, plan: Plan, before: Run, after: Run) -> float:
        waits = []
        for metric, old, new in zip(plan.metrics, before.metrics, after.metrics, strict=True):
            if new.phase == "Running":
                wait = due_at(metric, new, after.started_at) - self._clock()
                waits.append(_POLL if wait <= 0 and new.taken == old.taken else max(wait, _SHORTEST_WAIT))
        return min(waits)


def _state_of(metric: Metric, stored: MetricState | None) -> MetricState:
    described = MetricState(metric.name, metric.provider.name, dry_run=metric.dry_run)
    return replace(stored, provider=described.provider, dry_run=metric.dry_run) if stored else described


def _require_known_format(owner: Manifest, run: Run) -> None:
    if run.format > FORMAT:
        what = f"a newer cede wrote this analysis run (format {run.format})"
        raise ConfigError(what, where=ObjectKey.of(owner), hint="Upgrade cede.")
