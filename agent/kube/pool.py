"""Makes requests side by side."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

_Item = TypeVar("_Item")
_Answer = TypeVar("_Answer")


class Pool:
    """Each cluster has its own, so that one which hangs takes no thread from the others."""

    def __init__(self, width: int) -> None:
        self.width = width
        self._threads = ThreadPoolExecutor(max(width - 1, 1), thread_name_prefix="request")

    def map(self, task: Callable[[_Item], _Answer], items: Iterable[_Item]) -> list[_Answer]:
        """The caller works too, so it gets on even while another app's slow tasks fill the pool."""
        listed = list(items)
        if len(listed) < 2 or self.width == 1:
            return list(map(task, listed))
        futures = [self._threads.submit(task, item) for item in listed]
        try:
            own = {at: task(listed[at]) for at, future in enumerate(futures) if future.cancel()}
            return [own[at] if at in own else future.result() for at, future in enumerate(futures)]
        finally:
            for future in futures:
                future.cancel()

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
