"""What a reconciler returns."""

from dataclasses import dataclass
from typing import Generic, TypeVar

_Status = TypeVar("_Status")


@dataclass(frozen=True)
class Result(Generic[_Status]):
    """An error is raised instead, and whoever called tries again with a backoff."""

    status: _Status
    requeue_after: float | None = None  # Seconds. A change to what it has subscribed to comes sooner.


def soonest(*delays: float | None) -> float | None:
    return min((max(delay, 0) for delay in delays if delay is not None), default=None)
