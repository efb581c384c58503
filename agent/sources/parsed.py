"""Keeps a folder's parsed files on disk, so that the next render parses only what changed."""

import hashlib
from functools import cache
from pathlib import Path

import msgspec
import yaml

from cede.agent.sources.storage import FileCache
from cede.config import reading
from cede.config.manifest import Document

_FORMAT = 1
_SECRET = b'"kind":"Secret"'
_INDEX = msgspec.json.Decoder(dict[str, msgspec.Raw])


class ParsedFile(msgspec.Struct, frozen=True, array_like=True):
    size: int
    documents: list[Document]
    warnings: list[str]


_FILE = msgspec.json.Decoder(ParsedFile)


class ParsedFolder:
    """One entry of the cache: the files of a folder's last render, each under its path and blob id."""

    def __init__(self, files: FileCache, name: str) -> None:
        self._files = files
        self._key = f"{_reader_version()}\0{name}"
        stored = files.get(self._key)
        self._stored = _INDEX.decode(stored) if stored else {}
        self._used: dict[str, msgspec.Raw] = {}

    def get(self, key: str) -> ParsedFile | None:
        if key not in self._stored:
            return None
        self._used[key] = self._stored[key]
        return _FILE.decode(self._stored[key])

    def put(self, key: str, file: ParsedFile) -> None:
        encoded = msgspec.json.encode(file)
        if _SECRET not in encoded:  # At any depth: operators' objects embed Secrets too.
            self._used[key] = msgspec.Raw(encoded)

    def save(self) -> None:
        if not self._used.keys() <= self._stored.keys():
            self._files.put(self._key, msgspec.json.encode(self._used))


@cache
def _reader_version() -> str:
    """Changes with the code that parses, so that nobody has to remember to raise a number."""
    version = hashlib.sha256(f"{_FORMAT} {yaml.__version__}".encode())
    for module in [
        *sorted(Path(reading.__file__).parent.glob("*.py")),
        Path(__file__).with_name("directory.py"),
    ]:
        version.update(module.read_bytes())
    return version.hexdigest()
