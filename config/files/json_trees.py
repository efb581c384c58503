"""JSON text, one value or several in a row, to the trees that Kubernetes would decode."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from cede.config.errors import ConfigError
from cede.config.files.budget import Budget
from cede.config.files.scalars import Scalar, as_value
from cede.config.files.text import MAX_DEPTH, TOO_DEEP, Trees, depth_of
from cede.config.files.yaml_trees import parse_yaml
from cede.config.manifest import Origin

_CONTENT = re.compile(r"[^ \t\n]")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")


def parse_json(text: str, file: str) -> Trees:
    trees = Trees()
    for tree, source, line, repeats in json_values(text, file):
        if depth_of(tree) > MAX_DEPTH:
            raise ConfigError(TOO_DEEP, where=Origin(file, line))
        if _SURROGATE_ESCAPE.search(source):  # Half a pair cannot be encoded again; Go replaces it too.
            tree = json.loads(_LONE_SURROGATE.sub("\ufffd", json.dumps(tree, ensure_ascii=False)))
        if repeats:
            trees.warnings += _repeat_warnings(source, Origin(file, line))
        if tree is not None:
            trees.documents.append((tree, line))
    return trees


def json_values(text: str, file: str) -> Iterator[tuple[Any, str, int, bool]]:
    """Each value with its text, its first line, and whether it repeats a key."""
    repeats = False

    def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        nonlocal repeats
        built = dict(pairs)
        repeats |= len(built) < len(pairs)
        return built

    decoder = json.JSONDecoder(
        object_pairs_hook=mapping, parse_int=_integer, parse_float=_float, parse_constant=_float
    )
    line, start, end = 1, 0, 0
    while content := _CONTENT.search(text, end):
        line += text.count("\n", start, content.start())
        start, repeats = content.start(), False
        try:
            tree, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            what = f"invalid JSON: {error.msg.removesuffix(' at').removesuffix(' starting')}"
            raise ConfigError(what, where=Origin(file, error.lineno)) from None
        except ValueError as error:
            raise ConfigError(str(error), where=Origin(file, line)) from None
        except RecursionError:
            raise ConfigError(TOO_DEEP, where=Origin(file, line)) from None
        yield tree, text[start:end], line, repeats


def _integer(text: str) -> Scalar:
    return as_value(int(text)) if len(text) <= 20 else _float(text)


def _float(text: str) -> Scalar:
    return as_value(float(text))


def _repeat_warnings(source: str, origin: Origin) -> list[str]:
    """The YAML parser knows the lines of keys, and reads nearly all JSON."""
    with suppress(ConfigError):
        if warnings := parse_yaml("\n" * (origin.line - 1) + source + "\n", origin.file, Budget()).warnings:
            return warnings
    return [f"{origin}: a key is repeated; the last value wins"]
