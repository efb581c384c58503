"""From a file's bytes to text, as kubectl gets there, and the limits on what is read."""

import codecs
import re
from dataclasses import dataclass, field
from typing import Any

from cede.config.errors import ConfigError
from cede.config.manifest import Origin

MAX_BYTES = 64 * 2**20
MAX_DEPTH = 128  # The deepest CRDs in common use nest about 40 levels.
MAX_ALIAS_BYTES = 8 * 2**20  # What all the aliases of one file may add, measured as JSON.

TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"

# UTF-32 comes first, because its little-endian mark begins with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_MARK_AT_SEPARATOR = re.compile(r"^\ufeff(?=---)|^(---.*\n)\ufeff", re.MULTILINE)


@dataclass
class Trees:
    """The documents of one file as plain JSON trees, each with its first line. Empty ones are left out."""

    documents: list[tuple[Any, int]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    repeated_at_top: dict[int, dict[str, int]] = field(default_factory=dict)  # Document line, key, line.


def decode_text(data: bytes, file: str) -> tuple[str, list[str]]:
    """The text with LF line ends and a final newline, and any warnings about its encoding."""
    if len(data) > MAX_BYTES:
        raise ConfigError(f"larger than {MAX_BYTES // 2**20} MiB", where=file, hint="Split the file.")
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), "utf-8")
    warnings = []
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        text = data.decode(encoding, "replace")
        where = Origin(file, data[: error.start].decode(encoding, "replace").count("\n") + 1)
        warnings.append(f"{where}: bytes that are not {encoding.upper()} became U+FFFD; save it as UTF-8")
    text = text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if "\ufeff" in text:  # Files that were joined keep their marks.
        text = _MARK_AT_SEPARATOR.sub(r"\1", text)
    # kubectl takes `---#` for a separator, and YAML does not.
    text = ("\n" + text).replace("\n---#", "\n--- #")[1:]
    return text if text.endswith("\n") else text + "\n", warnings


def depth_of(tree: Any) -> int:
    """How many maps and lists are nested at the deepest point."""
    depth, level = 0, [tree]
    while level := [node for node in level if isinstance(node, dict | list)]:
        depth += 1
        level = [child for node in level for child in (node.values() if isinstance(node, dict) else node)]
    return depth
