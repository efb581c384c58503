"""Traffic that is sent in the background while a scenario runs."""

import threading
from abc import ABC, abstractmethod


class BackgroundLoad(ABC):
    """Sends for the length of a `with` block, and fails the block if the load ended first."""

    def __init__(self):
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, failure, *_):
        lasted = self._thread.is_alive()
        self._stopping.set()
        self._thread.join()
        assert failure or lasted, "the load reached its bound before the scenario ended"

    @abstractmethod
    def _run(self):
        """Send until `_stopping` is set, or a bound in count or time is reached."""
