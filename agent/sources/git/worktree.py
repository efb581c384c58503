"""A folder on disk as a store of files: what a commit of everything in it would hold."""

import os
import posixpath
import stat
from collections.abc import Iterator
from pathlib import Path

from cede.agent.sources.common.processes import Supervisor
from cede.agent.sources.common.snapshot import Entry, Kind, Listing, Store
from cede.agent.sources.git.command import run_git
from cede.config.errors import SourceError


def open_worktree(local: Path, path: str, supervisor: Supervisor) -> Store:
    """The repository around `local`, which is either its root or the app's folder, `path`."""
    local = local.resolve()
    if not local.is_dir():
        raise SourceError("there is no such folder", where=local)
    root = next((folder for folder in (local, *local.parents) if (folder / ".git").exists()), None)
    if root and local in (root, (root / path).resolve()):
        return WorkingTree(root, supervisor)
    if (local / path).is_dir():
        return WorkingTree(local, supervisor)
    if root:
        raise SourceError(f"this is neither the repository's root nor the app's folder, {path}", where=local)
    return WorkingTree(local, supervisor, prefix=posixpath.normpath(path) + "/")


class WorkingTree(Store):
    def __init__(self, root: Path, supervisor: Supervisor, prefix: str = "") -> None:
        self._root = root
        self._supervisor = supervisor
        self._prefix = prefix
        paths = self._unignored() if (root / ".git").exists() else _walk(root)
        self.listing = Listing({prefix + path: entry for path in paths if (entry := self._entry(path))})

    def read(self, path: str, entry: Entry) -> bytes:
        file = self._root / path.removeprefix(self._prefix)
        return os.fsencode(file.readlink()) if entry.kind is Kind.LINK else file.read_bytes()

    def size(self, path: str, entry: Entry) -> int:
        return (self._root / path.removeprefix(self._prefix)).lstat().st_size

    def submodule(self, path: str, entry: Entry) -> Store:
        folder = self._root / path
        if not (folder / ".git").exists():
            hint = "Run `git submodule update --init --recursive`."
            raise SourceError(f"the submodule {path} is not checked out", where=self._root, hint=hint)
        return WorkingTree(folder, self._supervisor)

    def _unignored(self) -> Iterator[str]:
        outcome = run_git(
            self._supervisor,
            *("-C", str(self._root), "ls-files", "-z", "-t", "--cached", "--others", "--exclude-standard"),
            where=str(self._root),
        )
        if not outcome.ok:
            reason = outcome.complaint.strip().partition("\n")[0].removeprefix("fatal: ")
            raise SourceError(f"cannot list the working tree: {reason}", where=self._root)
        rows = [(row[0], row[2:].rstrip("/")) for row in os.fsdecode(outcome.output).split("\0")[:-1]]
        if any(tag == "S" and not os.path.lexists(self._root / path) for tag, path in rows):
            hint = "The files left out would look deleted. Run `git sparse-checkout disable`."
            raise SourceError("the working tree is a sparse checkout", where=self._root, hint=hint)
        # The index may still list files below what has since become a link.
        folders = {posixpath.dirname(path) for _, path in rows}
        real = {folder for folder in folders if (self._root / folder).resolve() == self._root / folder}
        return (path for _, path in rows if posixpath.dirname(path) in real)

    def _entry(self, path: str) -> Entry | None:
        try:
            mode = (self._root / path).lstat().st_mode
        except (FileNotFoundError, NotADirectoryError):
            return None
        if stat.S_ISREG(mode):
            return Entry(Kind.FILE, executable=bool(mode & stat.S_IXUSR))
        if stat.S_ISLNK(mode):
            return Entry(Kind.LINK)
        return Entry(Kind.SUBMODULE) if stat.S_ISDIR(mode) else None


def _walk(folder: Path, prefix: str = "") -> Iterator[str]:
    for child in folder.iterdir():
        if child.name == ".git":
            continue
        if child.is_dir() and not child.is_symlink():
            yield from _walk(child, f"{prefix}{child.name}/")
        else:
            yield prefix + child.name
