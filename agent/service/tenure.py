"""An app's Lease, as the agent's sync and its rollouts share it."""

import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from cede.agent.apps.target import Target
from cede.agent.state.lease import Lease, LeaseError


class Busy(LeaseError):
    """Someone else holds the Lease, or is waiting for it."""


class Tenure:
    """Held while there is work in hand or a rollout is moving, and given up to whoever asks for it."""

    def __init__(self, target: Target, app: str) -> None:
        self._target, self._app = target, app
        self._lease: Lease | None = None
        self._acquired = False
        self._in_hand: list[bool] = []  # For each piece of work, whether it is a sync.
        self._moving: set[Hashable] = set()
        self._lock = threading.Lock()

    @property
    def held(self) -> bool:
        return self._acquired

    @contextmanager
    def work(self, *, syncing: bool = False) -> Iterator[Lease]:
        """Guard writes with the Lease that this yields: once lost, that one is never held again."""
        with self._lock:
            lease = self._enter()
            self._in_hand.append(syncing)
        try:
            yield lease
        finally:
            with self._lock:
                self._in_hand.remove(syncing)
            self.review()

    def set_moving(self, rollout: Hashable, moving: bool) -> None:
        with self._lock:
            (self._moving.add if moving else self._moving.discard)(rollout)
        self.review()

    def review(self) -> None:
        """This may wait for the cluster, so it is not for the main loop."""
        with self._lock:
            if self._acquired and self._lease and not self._in_hand:  # noqa: SIM102
                if self._lease.wanted or not self._moving:
                    self._release()

    def close(self) -> None:
        with self._lock:
            self._release()

    def _enter(self) -> Lease:
        if self._acquired and self._lease and not self._lease.held:
            self._release()
        # The same object is tried again and again, since it is what times a dead holder out.
        lease = self._lease = self._lease or self._target.lease(self._app)
        if not self._acquired:
            lease.on_wanted = self.review
            if not lease.try_acquire():
                raise Busy(f"{lease.holder or 'another cede'} is at work on this app", where=lease.key)
            self._acquired = True
        elif lease.wanted and not any(self._in_hand):  # A sync may be waiting for a rollout to move.
            raise Busy("another cede has asked for the Lease", where=lease.key)
        return lease

    def _release(self) -> None:
        if self._lease:
            self._lease.release()
            released, self._lease = self._lease, self._target.lease(self._app)
            self._lease.succeed(released)
        self._acquired = False
