"""Runs users' jq expressions in a child process, because nothing can interrupt jq inside this one."""

import os
import selectors
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import msgspec

from cede.agent.sources.common.processes import kill
from cede.config.apps.ignore import JqFailure
from cede.config.errors import CedeError, ConfigError
from cede.config.manifest import Manifest

# The child limits its own processor time, so that a busy machine fails nothing. This is for one that hangs.
_PATIENCE = 60.0
_MOST_IDLE = 4


class JqWorker:
    """Safe to share between threads. Only those that run one expression for one app take turns."""

    def __init__(self, limit_seconds: float) -> None:
        self._limit = limit_seconds
        self._lock = threading.Lock()
        self._turns: WeakValueDictionary[tuple[str, str | None], threading.Lock] = WeakValueDictionary()
        self._children: set[_Child] = set()
        self._idle: list[_Child] = []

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
        with self._lock:
            for child in self._children:
                child.interrupt()
            for child in self._idle:
                child.stop()
            self._children, self._idle = set(), []

    def _ask(self, expression: str, text: bytes, app: str | None) -> list[list[str | int]]:
        with self._lock:
            turn = self._turns.setdefault((expression, app), threading.Lock())
        with turn, self._borrowed() as child:
            answer = child.exchange(b"%s\n%s\n" % (msgspec.json.encode(expression), text))
        if "invalid" in answer:
            raise ConfigError(f"the jq expression {expression!r:.200} is not valid: {answer['invalid']}")
        if "failed" in answer:
            raise JqFailure(f"the jq expression failed: {answer['failed']}")
        paths: list[list[str | int]] = answer["paths"]
        return paths

    @contextmanager
    def _borrowed(self) -> Iterator["_Child"]:
        with self._lock:
            child = self._idle.pop() if self._idle else _Child(self._limit)
            self._children.add(child)
        try:
            yield child
        except BaseException:  # An answer left in the pipe would go to the next question.
            child.stop()
            raise
        finally:
            with self._lock:
                if child in self._children and len(self._idle) < _MOST_IDLE:
                    self._idle.append(child)
                else:
                    self._children.discard(child)
                    child.stop()


class _Child:
    """Its process starts on first use, and again after it has ended."""

    def __init__(self, limit_seconds: float) -> None:
        self._limit = limit_seconds
        self._child: subprocess.Popen[bytes] | None = None

    def interrupt(self) -> None:
        if child := self._child:
            child.kill()

    def exchange(self, request: bytes) -> Any:
        if self._child is None or self._child.poll() is not None:
            self._start()
        child = self._child
        assert child and child.stdin
        with suppress(BrokenPipeError):  # Reading tells why.
            child.stdin.write(request)
            child.stdin.flush()
        if line := _read_line(child, self._limit + _PATIENCE):
            return msgspec.json.decode(line)
        if self.stop() in (-signal.SIGPROF, -signal.SIGKILL):
            raise JqFailure(f"the jq expression did not finish in {self._limit:g} s")
        raise JqFailure("the jq expression ran out of memory, or crashed jq")

    def _start(self) -> None:
        self.stop()
        program = Path(__file__).with_name("child.py")
        self._child = subprocess.Popen(
            [sys.executable, "-I", "-S", str(program), str(self._limit), *filter(None, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # jq's `debug` and `stderr` print the object.
            cwd="/",
            env={name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ},
            start_new_session=True,
        )
        if not _read_line(self._child, _PATIENCE):
            raise CedeError("the process that runs jq did not start", hint="Reinstall cede's `jq` package.")

    def stop(self) -> int | None:
        child, self._child = self._child, None
        if child is None:
            return None
        kill(child)
        return child.returncode


def _read_line(child: subprocess.Popen[bytes], seconds: float) -> bytes:
    """Empty if the child ends, or is silent for too long."""
    assert child.stdout
    deadline, line = time.monotonic() + seconds, bytearray()
    with selectors.DefaultSelector() as selector:
        selector.register(child.stdout, selectors.EVENT_READ)
        while not line.endswith(b"\n"):
            ready = selector.select(deadline - time.monotonic())
            if not (chunk := ready and os.read(child.stdout.fileno(), 1 << 16)):
                return b""
            line += chunk
    return bytes(line)
