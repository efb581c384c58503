"""Writes out the part of a snapshot that Helm or Kustomize needs, and nothing else."""

import os
import posixpath
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cede.agent.sources.common.snapshot import Found, Kind, Snapshot
from cede.config.files.budget import OverBudget
from cede.config.files.reading import is_blank


class Checkout:
    def __init__(self, snapshot: Snapshot, scratch: Path) -> None:
        self.snapshot = snapshot
        self.scratch = scratch
        self.root = scratch / "repository"
        self.blank: set[str] = set()  # Helm and Kustomize pass over these without a word.
        self._written: set[str] = set()

    def add(self, found: Found) -> Path:
        """Write a file or a whole folder, with all that its links point to."""
        for link in found.links:
            self._add_link(link)
        target = self.root / found.path
        if found.entry.kind is Kind.LINK:
            self._add_link(found.path)
        elif self._claim(found.path):
            if found.is_folder:
                target.mkdir(exist_ok=True)
                for child in self.snapshot.children(found.path):
                    self.add(child)
            else:
                self._write(target, found)
        return target

    def stash(self, data: bytes) -> Path:
        """A file outside the repository, for values that must stay off the command line."""
        handle, name = tempfile.mkstemp(dir=self.scratch, prefix="values-")
        with os.fdopen(handle, "wb") as file:
            file.write(data)
        return Path(name)

    def _write(self, target: Path, file: Found) -> None:
        try:
            data = self.snapshot.read(file)
        except OverBudget:  # It matters only if the tool wants it.
            target.symlink_to(self.scratch / "nothing")
            return
        if is_blank(data.decode(errors="replace")):
            self.blank.add(file.path)
        with target.open("xb") as output:
            output.write(data)
        if file.entry.executable:
            target.chmod(0o700)

    def _add_link(self, path: str) -> None:
        if not self._claim(path):
            return
        if not (found := self.snapshot.find(path)):  # Left out, it would look deleted.
            (self.root / path).symlink_to(self.scratch / "nothing")
        else:
            # Straight to the resolved target: the system must not get to follow the repository's own text.
            (self.root / path).symlink_to(posixpath.relpath(f"/{found.path}", f"/{posixpath.dirname(path)}"))
            self.add(found)

    def _claim(self, path: str) -> bool:
        if path in self._written:
            return False
        self._written.add(path)
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        return True


@contextmanager
def temporary_checkout(snapshot: Snapshot) -> Iterator[Checkout]:
    with tempfile.TemporaryDirectory(prefix="cede-render-", ignore_cleanup_errors=True) as scratch:
        yield Checkout(snapshot, Path(scratch).resolve())
