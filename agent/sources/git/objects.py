"""Reads Git objects through GitPython's long-lived `git cat-file`, with no checkout."""

import hashlib
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from cede.agent.sources.git.command import git_command

if TYPE_CHECKING:
    import git

_Answer = TypeVar("_Answer")


def object_id(kind: str, data: bytes) -> str:
    return hashlib.sha1(b"%s %d\0%s" % (kind.encode(), len(data), data), usedforsecurity=False).hexdigest()


class ObjectReader:
    def __init__(self, git_dir: Path) -> None:
        self._git_dir = git_dir
        self._lock = threading.RLock()
        self._git: git.Git | None = None

    def read(self, name: str) -> tuple[str, bytes] | None:
        """Its hash and content. None if the object is missing, ambiguous or does not match its hash."""

        def verified(command: "git.Git") -> tuple[str, bytes]:
            sha, kind, _, data = command.get_object_data(name)
            if object_id(os.fsdecode(kind), data) != os.fsdecode(sha):
                raise ValueError("damaged")
            return os.fsdecode(sha), data

        return self._ask(verified)

    def size(self, name: str) -> int | None:
        return self._ask(lambda command: command.get_object_header(name)[2])

    def close(self) -> None:
        """Free the process. The next read starts another."""
        with self._lock:
            if self._git:
                self._git.clear_cache()
            self._git = None

    def _ask(self, question: Callable[["git.Git"], _Answer]) -> _Answer | None:
        with self._lock:
            # The second attempt is for a process that was killed, or that outlived its repository.
            for _ in range(2 if self._git else 1):
                if not self._git:
                    self._git = git_command()
                    self._git.set_persistent_git_options(git_dir=self._git_dir)
                with suppress(ValueError, BrokenPipeError):
                    return question(self._git)
                self.close()
            return None
