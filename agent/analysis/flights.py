"""Measurements in progress. Each has a thread of its own, so a slow provider delays nothing else."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from cede.agent.analysis.state import Measurement
from cede.agent.clock import Clock

_GRACE = 5.0  # Beyond a provider's own timeout, which cannot interrupt a name lookup.
_FORGOTTEN_AFTER = 3600.0  # For runs that nobody stopped.


@dataclass
class _Flight:
    number: int
    deadline: float
    result: Measurement | None = None


class Flights:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._flights: dict[tuple[str, str], _Flight] = {}

    def result(
        self,
        key: tuple[str, str],
        number: int,
        timeout: float,
        work: Callable[[], Measurement],
        notify: Callable[[], None],
    ) -> Measurement | None:
        """Measurement `number` of a (run, metric), started if need be. Asking again gives the same answer."""
        now = time.monotonic()
        with self._lock:
            flight = self._flights.get(key)
            if flight is None or flight.number != number:
                self._flights = {
                    k: x for k, x in self._flights.items() if now < x.deadline + _FORGOTTEN_AFTER
                }
                flight = self._flights[key] = _Flight(number, now + timeout + _GRACE)
                threading.Thread(
                    target=self._fly, args=(flight, work, notify), name="measure", daemon=True
                ).start()
            elif flight.result is None and now > flight.deadline:
                flight.result = Measurement(
                    "Error", self._clock(), message="the server did not answer in time"
                )
            return flight.result

    def forget(self, run_id: str) -> None:
        with self._lock:
            self._flights = {key: flight for key, flight in self._flights.items() if key[0] != run_id}

    def _fly(self, flight: _Flight, work: Callable[[], Measurement], notify: Callable[[], None]) -> None:
        try:
            result = work()
        except Exception as error:  # Its text and traceback could hold a secret.
            result = Measurement("Error", self._clock(), message=f"measuring failed ({type(error).__name__})")
        with self._lock:
            flight.result = flight.result or result
        notify()
