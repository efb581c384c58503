"""Analysis runs, as the rollout engine sees them.

There are no AnalysisRun objects. The engine stores each `Run` on the Rollout and passes it back:

    run, wake_in = analyses.advance(rollout, name, reference, Hashes(stable, latest), stored_or_none)
    ... store `run` if it differs, act on `run.phase`, and call again within `wake_in` seconds ...
    run = analyses.stop(rollout, name, run)  # Once it has finished, or is no longer wanted.

Failed and Error should abort a rollout, and Inconclusive should pause it. `run.message` says why.
"""

import time
from collections.abc import Callable

from cede.agent.analysis.state import Run
from cede.agent.clock import Clock
from cede.agent.cluster.client import Cluster
from cede.config.analysis import Hashes
from cede.config.manifest import Manifest, ObjectKey

__all__ = ["Analyses", "Hashes", "Run"]


class Analyses:
    """Keep one for the life of the process. Thread-safe."""

    def __init__(
        self, cluster: Cluster, clock: Clock = time.time, on_result: Callable[[ObjectKey], None] | None = None
    ) -> None:
        """`on_result` gets the Rollout's key, on another thread, when there is a result to collect."""
        self._cluster = cluster
        self._clock = clock
        self._on_result = on_result

    def advance(
        self, rollout: Manifest, run_name: str, reference: Manifest, hashes: Hashes, state: Run | None
    ) -> tuple[Run, float | None]:
        """Collect finished measurements and start those that are due, without waiting for any.

        `reference` is the Rollout's own `analysis` mapping, as written. `state` is what was last stored;
        None begins a new run, which measures nothing until it is passed back (`wake_in` is 0). If the new
        state could not be stored, call again with the old one. `wake_in` is None once the run has finished.
        A broken reference ends the run as Error; only a cluster that cannot be reached raises.
        """
        raise NotImplementedError

    def stop(self, rollout: Manifest, run_name: str, state: Run) -> Run:
        """End a run and delete its unfinished Jobs. It may be repeated. A verdict already reached stays."""
        raise NotImplementedError
