"""The files that `-f` names."""

import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from cede.config.errors import ConfigError
from cede.config.files.budget import MAX_FILE_BYTES

_EXTENSIONS = (".yaml", ".yml", ".json")


def files_of(paths: Sequence[Path]) -> Iterator[tuple[Path, bool]]:
    """Each once, with whether it was found in a folder."""
    seen = set()
    for path in paths:
        in_folder = str(path) != "-" and os.path.isdir(path)  # noqa: PTH112 (never raises)
        for file in files_under(path) if in_folder else [path]:
            if (real := os.path.realpath(file)) not in seen:
                seen.add(real)
                yield file, in_folder


def files_under(root: Path) -> Iterator[Path]:
    """Linked folders are entered, once each: that is how a mounted ConfigMap holds its subfolders."""

    def refuse(error: OSError) -> None:
        raise ConfigError(f"cannot read the folder: {error.strerror}", where=error.filename)

    seen: set[Path] = set()
    for folder, subfolders, names in os.walk(root, onerror=refuse, followlinks=True):
        if (real := Path(folder).resolve()) in seen:
            subfolders.clear()
            continue
        seen.add(real)
        # Hidden names hold Git's files, editors' locks, and the second copy in a mounted ConfigMap.
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        for name in sorted(names):
            if name.lower().endswith(_EXTENSIONS) and not name.startswith("."):
                yield Path(folder, name)


def read_file(file: Path) -> bytes:
    try:
        if str(file) == "-":
            return sys.stdin.buffer.read(MAX_FILE_BYTES + 1)
        with file.open("rb") as stream:
            return stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read the file: {error.strerror}", where=file) from None
