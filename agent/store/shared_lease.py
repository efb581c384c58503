"""An app's Lease, as the reconcilers of one process share it."""

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

from cede.agent.store.lease import Lease, LeaseError


class Busy(LeaseError):
    """Someone else holds the Lease, or is waiting for it."""


class SharedLease:
    """Held while there is work in hand or a reason to keep it, and given up to whoever asks for it."""

    def __init__(self, new_lease: Callable[[], Lease]) -> None:
        self.asking = False  # Whether a holder is told that someone is waiting.
        self._new_lease = new_lease
        self.current = new_lease()
        self._acquired = False
        self._in_hand = 0
        self._reasons: set[Hashable] = set()
        self._lock = threading.Lock()

    @property
    def held(self) -> bool:
        return self._acquired

    @contextmanager
    def hold(self) -> Iterator[Lease]:
        """Guard writes with the Lease that this yields: once lost, that one is never held again."""
        with self._lock:
            lease = self._acquire()
            self._in_hand += 1
        try:
            yield lease
        finally:
            with self._lock:
                self._in_hand -= 1
            self._review()

    def keep(self, reason: Hashable, applies: bool) -> None:
        """For work that will soon write again, such as a rollout that is moving."""
        with self._lock:
            (self._reasons.add if applies else self._reasons.discard)(reason)
        self._review()

    def release(self) -> None:
        with self._lock:
            self._release()

    def _review(self) -> None:
        with self._lock:
            if not self._in_hand and (self.current.wanted or not self._reasons):
                self._release()

    def _acquire(self) -> Lease:
        if not self.current.held:
            self._release()
        # The same object is tried again and again, since it is what times a dead holder out.
        lease = self.current
        if not self._acquired:
            lease.on_wanted = self._review
            if not lease.try_acquire(ask=self.asking):
                hint = "Wait for it to finish, or give a longer --timeout."
                raise Busy(
                    f"{lease.holder or 'another cede'} is at work on this app", where=lease.key, hint=hint
                )
            self._acquired, self.asking = True, False
        elif lease.wanted:
            raise Busy("another cede has asked for the Lease", where=lease.key)
        return lease

    def _release(self) -> None:
        if self._acquired:
            released, self.current, self._acquired = self.current, self._new_lease(), False
            released.release()
            self.current.succeed(released)
