"""The cache's folders and files: private, written whole, shared between processes and bounded."""

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path

_CHECKSUM_SIZE = 32


def private_folder(path: Path) -> Path:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.mkdir(mode=0o700, exist_ok=True)
    if path.stat().st_mode & 0o077:
        path.chmod(0o700)
    return path


def file_name(key: str) -> str:
    return hashlib.sha256(os.fsencode(key)).hexdigest()[:32]


class FileCache:
    """Bytes by key. An entry that is damaged or cannot be written is a miss; the least used go first."""

    def __init__(self, folder: Path, limit: int) -> None:
        self._folder = folder
        self._limit = limit
        self._unswept = limit  # So that each process sweeps at its first write.

    def get(self, key: str) -> bytes | None:
        path = self._folder / file_name(key)
        try:
            stored = path.read_bytes()
            os.utime(path)
        except OSError:
            return None
        data = stored[_CHECKSUM_SIZE:]
        return data if hashlib.sha256(data).digest() == stored[:_CHECKSUM_SIZE] else None

    def put(self, key: str, data: bytes) -> None:
        with suppress(OSError):
            handle, draft = tempfile.mkstemp(dir=private_folder(self._folder))
            with os.fdopen(handle, "wb") as file:
                file.write(hashlib.sha256(data).digest())
                file.write(data)
            Path(draft).replace(self._folder / file_name(key))
        self._unswept += len(data)
        if self._unswept > self._limit // 8:
            self._unswept = 0
            with suppress(OSError):
                self._sweep()

    def _sweep(self) -> None:
        files = [(path.stat(), path) for path in self._folder.iterdir()]
        total = 0
        for status, path in sorted(files, key=lambda file: -file[0].st_mtime_ns):
            total += status.st_size
            if total > self._limit:
                path.unlink(missing_ok=True)
