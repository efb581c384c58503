"""Child processes that answer in lines of JSON, for users' code that nothing could interrupt in this one."""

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

import msgspec

from cede.config.errors import CedeError

# A child limits its own processor time, so that a busy machine fails nothing. This is for one that hangs.
_PATIENCE = 60.0
_MOST_IDLE = 4


class WorkerEnded(Exception):
    def __init__(self, *, timed_out: bool) -> None:
        self.timed_out = timed_out  # Otherwise it ran out of memory, or crashed.


def start_program(program: Path, *arguments: object) -> subprocess.Popen[bytes]:
    """It gets none of cede's environment, and finds the import path after its own arguments."""
    return subprocess.Popen(
        [sys.executable, "-I", "-S", str(program), *map(str, arguments), *filter(None, sys.path)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,  # Each language has a way to print values there.
        cwd="/",
        env={name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ},
        start_new_session=True,
    )


class Workers:
    """Safe to share between threads: each borrows a process of its own, so none waits for another."""

    def __init__(self, program: Path, package: str, limit_seconds: float) -> None:
        self._recipe = program, package, limit_seconds
        self._lock = threading.Lock()
        self._children: set[_Child] = set()
        self._idle: list[_Child] = []

    def ask(self, request: bytes) -> Any:
        with self._borrowed() as child:
            return child.exchange(request)

    def close(self) -> None:
        """Requests that are under way fail."""
        with self._lock:
            for child in self._children:
                child.interrupt()
            for child in self._idle:
                child.stop()
            self._children, self._idle = set(), []

    @contextmanager
    def _borrowed(self) -> Iterator["_Child"]:
        with self._lock:
            child = self._idle.pop() if self._idle else _Child(*self._recipe)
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

    def __init__(self, program: Path, package: str, limit_seconds: float) -> None:
        self._program, self._package, self._limit = program, package, limit_seconds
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
        raise WorkerEnded(timed_out=self.stop() in (-signal.SIGPROF, -signal.SIGKILL))

    def _start(self) -> None:
        self.stop()
        self._child = start_program(self._program, self._limit)
        if not _read_line(self._child, _PATIENCE):
            hint = f"Reinstall cede's `{self._package}` package."
            raise CedeError(f"the process that runs {self._package} did not start", hint=hint)

    def stop(self) -> int | None:
        child, self._child = self._child, None
        if child is None:
            return None
        with suppress(OSError), child:  # Closes its pipes, and waits.
            child.kill()
        child.wait()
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
