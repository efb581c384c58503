"""A measurement in progress. Each has a thread of its own, so a slow provider delays nothing else."""

import threading
import time
from collections.abc import Callable

from cede.agent.analysis.state import Measurement
from cede.agent.kube.clock import Clock

_GRACE = 5.0  # Beyond a provider's own timeout, which cannot interrupt a name lookup.


class Flight:
    def __init__(self, clock: Clock) -> None:
        self.asked_at = clock()
        self._clock = clock
        self._deadline: float | None = None
        self._results: list[Measurement] = []  # The first counts.

    @property
    def started(self) -> bool:
        return self._deadline is not None

    def start(self, timeout: float, work: Callable[[], Measurement], notify: Callable[[], None]) -> None:
        self._deadline = time.monotonic() + timeout + _GRACE
        threading.Thread(target=self._fly, args=(work, notify), name="measure", daemon=True).start()

    def result(self) -> Measurement | None:
        """Asking again gives the same answer."""
        if not self._results and self._deadline is not None and time.monotonic() > self._deadline:
            self._fail("the server did not answer in time")
        return self._results[0] if self._results else None

    def _fly(self, work: Callable[[], Measurement], notify: Callable[[], None]) -> None:
        try:
            self._results.append(work())
        except Exception as error:  # Its text and traceback could hold a secret.
            self._fail(f"measuring failed ({type(error).__name__})")
        notify()

    def _fail(self, message: str) -> None:
        self._results.append(Measurement("Error", self._clock(), message=message))
