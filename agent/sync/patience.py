"""Waiting for the cluster, within one deadline for the whole sync."""

import time
from collections.abc import Callable

from cede.agent.sync.outcomes import Progress
from cede.config.errors import CedeError

_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 1.0
_QUIET_FOR = 1.0  # A shorter wait is not worth a line.


class OutOfTime(CedeError):
    pass


class Patience:
    def __init__(
        self, timeout: float, progress: Progress, meanwhile: Callable[[], object] = lambda: None
    ) -> None:
        """`meanwhile` keeps rollouts moving, since what is awaited may depend on them. It may raise."""
        self._timeout, self._deadline = timeout, time.monotonic() + timeout
        self.progress = progress
        self.meanwhile = meanwhile

    @property
    def remaining(self) -> float:
        return max(self._deadline - time.monotonic(), 0)

    def until(self, obstacle: Callable[[], str]) -> None:
        """`obstacle` says what is still awaited, or returns nothing."""
        started, pause, told = time.monotonic(), _FIRST_PAUSE, ""
        while awaited := obstacle():
            if not self.remaining:
                raise OutOfTime(
                    f"gave up after {self._timeout:g}s waiting for {awaited}", hint="Give a longer --timeout."
                )
            if awaited != told and time.monotonic() - started > _QUIET_FOR:
                self.progress(f"waiting for {(told := awaited)}")
            self.meanwhile()
            time.sleep(min(pause, self.remaining))
            pause = min(pause * 1.3, _LONGEST_PAUSE)
