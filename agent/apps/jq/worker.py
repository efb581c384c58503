"""Runs users' jq expressions in a child process, because nothing can interrupt jq inside this one."""

import threading
from pathlib import Path
from weakref import WeakValueDictionary

import msgspec

from cede.agent.workers import WorkerEnded, Workers
from cede.config.apps.ignore import JqFailure
from cede.config.errors import ConfigError
from cede.config.manifest import Manifest


class JqWorker:
    """Safe to share between threads. Only those that run one expression for one app take turns."""

    def __init__(self, limit_seconds: float) -> None:
        self._limit = limit_seconds
        self._lock = threading.Lock()
        self._turns: WeakValueDictionary[tuple[str, str | None], threading.Lock] = WeakValueDictionary()
        self._workers = Workers(Path(__file__).with_name("child.py"), "jq", limit_seconds)

    def check(self, expression: str) -> None:
        """Raise `ConfigError` if the expression does not compile."""
        try:
            self._ask(expression, b"", None)
        except JqFailure as failure:
            raise ConfigError(failure.what, hint=failure.hint) from None

    def paths(self, expression: str, manifest: Manifest, app: str = "") -> list[tuple[str | int, ...]]:
        """The existing positions that `del(expression)` would delete, or `JqFailure`."""
        return [tuple(path) for path in self._ask(expression, msgspec.json.encode(manifest), app)]

    def close(self) -> None:
        """Expressions that are under way fail."""
        self._workers.close()

    def _ask(self, expression: str, text: bytes, app: str | None) -> list[list[str | int]]:
        with self._lock:
            turn = self._turns.setdefault((expression, app), threading.Lock())
        try:
            with turn:
                answer = self._workers.ask(b"%s\n%s\n" % (msgspec.json.encode(expression), text))
        except WorkerEnded as ended:
            if ended.timed_out:
                raise JqFailure(f"the jq expression did not finish in {self._limit:g} s") from None
            raise JqFailure("the jq expression ran out of memory, or crashed jq") from None
        if "invalid" in answer:
            raise ConfigError(f"the jq expression {expression!r:.200} is not valid: {answer['invalid']}")
        if "failed" in answer:
            raise JqFailure(f"the jq expression failed: {answer['failed']}")
        paths: list[list[str | int]] = answer["paths"]
        return paths
