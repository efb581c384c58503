"""Reads Git objects through one long-lived `git cat-file`, with no checkout."""

import hashlib
import os
import selectors
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from cede.agent.sources import processes
from cede.agent.sources.gitcmd import start_git


@dataclass(frozen=True)
class GitObject:
    id: str
    data: bytes


def object_id(kind: str, data: bytes) -> str:
    return hashlib.sha1(b"%s %d\0%s" % (kind.encode(), len(data), data), usedforsecurity=False).hexdigest()


class ObjectReader:
    def __init__(self, git_dir: Path, where: str) -> None:
        self._git_dir = git_dir
        self._where = where
        self._lock = threading.Lock()
        self._batch: _Batch | None = None

    def read(self, name: str) -> GitObject | None:
        """None if the object is missing, ambiguous or does not match its hash."""
        with self._lock:
            # The second attempt is for a process that was killed, or that outlived its repository.
            for _ in range(2 if self._batch else 1):
                self._batch = self._batch or _Batch(self._git_dir)
                found = None
                try:
                    found = self._batch.ask(name)
                except TimeoutError:
                    raise processes.timed_out("reading from Git", self._where) from None
                except (EOFError, BrokenPipeError):
                    continue
                finally:
                    if found is None:
                        self._stop()
                if found:
                    return found
            return None

    def close(self) -> None:
        """Free the process. The next read starts another."""
        with self._lock:
            self._stop()

    def _stop(self) -> None:
        if self._batch:
            self._batch.close()
            self._batch = None


class _Batch:
    def __init__(self, git_dir: Path) -> None:
        self._timeout = processes.timeout()
        self._process = start_git([f"--git-dir={git_dir}", "cat-file", "--batch"], piped=True)
        assert self._process.stdin and self._process.stdout and self._process.stderr
        self._requests, self._answers = self._process.stdin.fileno(), self._process.stdout.fileno()
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._answers, selectors.EVENT_READ)
        self._selector.register(self._process.stderr, selectors.EVENT_READ)

    def ask(self, name: str) -> GitObject | None:
        deadline = time.monotonic() + self._timeout
        os.write(self._requests, f"{name}\n".encode())
        answer = bytearray()
        while (start := answer.find(b"\n") + 1) == 0:
            answer += self._receive(deadline)
        header = answer[:start].decode().split()
        if len(header) != 3:
            return None
        sha, kind, size = header
        while len(answer) <= start + int(size):
            answer += self._receive(deadline)
        data = bytes(answer[start:-1])
        return GitObject(sha, data) if object_id(kind, data) == sha else None

    def _receive(self, deadline: float) -> bytes:
        while ready := self._selector.select(max(deadline - time.monotonic(), 0)):
            for key, _ in ready:
                chunk = os.read(key.fd, 1 << 16)
                if not chunk:
                    raise EOFError
                if key.fd == self._answers:  # Warnings are read only so that their pipe cannot fill up.
                    return chunk
        raise TimeoutError

    def close(self) -> None:
        self._selector.close()
        processes.kill(self._process)
