"""Reads and checks ignore rules. jq expressions are checked later, by the worker that runs them."""

import re
from typing import Any

from msgspec.structs import asdict

from cede.config.apps.ignore import IgnoreRule
from cede.config.files.place import Block, Place
from cede.config.globs import is_valid_glob

_BAD_ESCAPE = re.compile(r"~(?![01])")


class _Entry(Block, frozen=True):
    group: str = ""
    kind: str = ""
    name: str = ""
    namespace: str = ""
    json_pointers: tuple[str, ...] = ()
    jq_path_expressions: tuple[str, ...] = ()
    managed_fields_managers: tuple[str, ...] = ()


def parse_ignore_rule(
    value: Any, place: Place, label: str, *, system_wide: bool = False
) -> IgnoreRule | None:
    entry = place.convert(value, _Entry)
    if not entry.kind:
        raise place.error("the rule has no `kind`", "Name one, or write `kind: '*'` for all.")
    for name, pattern in (("group", entry.group), ("kind", entry.kind)):
        if not is_valid_glob(pattern):
            raise place.at(name).error("not a valid glob", "Close each `[` and `{`.")
    if not (entry.json_pointers or entry.jq_path_expressions or entry.managed_fields_managers):
        place.note("has no effect: the rule names no field to ignore")
        return None
    _check_fields(entry, place)
    return IgnoreRule(label, **asdict(entry), system_wide=system_wide)


def _check_fields(entry: _Entry, place: Place) -> None:
    lists = {
        "jsonPointers": entry.json_pointers,
        "jqPathExpressions": entry.jq_path_expressions,
        "managedFieldsManagers": entry.managed_fields_managers,
    }
    for name, items in lists.items():
        for index, item in enumerate(items):
            if not item.strip():
                raise place.at(name, index).error("is empty")
    for index, pointer in enumerate(entry.json_pointers):
        at = place.at("jsonPointers", index)
        if not pointer.startswith("/"):
            raise at.error("a JSON pointer must begin with `/`", "For example: /spec/replicas.")
        if _BAD_ESCAPE.search(pointer):
            raise at.error("a JSON pointer has a stray `~`", "In a key, write `~1` for `/` and `~0` for `~`.")
