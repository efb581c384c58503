"""A field in a user's file: checks its type, and words errors that say where it is but not what it holds."""

import difflib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from cede.config.errors import ConfigError, UnsupportedError
from cede.config.files.lines import line_of
from cede.config.manifest import Origin

_Block = TypeVar("_Block", bound=msgspec.Struct)

_TYPE_NAMES = {
    dict: "a map",
    list: "a list",
    str: "text",
    bool: "true or false",
    int: "a number",
    float: "a number",
}


class Block(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    """A block of settings that `Place.convert` can fill."""


class Metadata(Block, frozen=True):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


@dataclass(frozen=True)
class Place:
    document: Origin
    data: bytes = b""  # The whole file, where it is at hand: errors then name the field's own line.
    path: tuple[str | int, ...] = ()
    # With a list for them, keys are read in any case, as Go reads them, and what is doubtful is noted.
    notes: list[str] | None = field(default=None, compare=False)
    forgiving: bool = False  # No schema guards this file: unknown fields are dropped, and case is free.

    def __repr__(self) -> str:
        return f"Place({self})"  # Never the file's bytes.

    def __str__(self) -> str:
        steps = (f"[{step}]" if isinstance(step, int) else f".{_printable(step)}" for step in self.path)
        return f"{self.origin}: {''.join(steps).removeprefix('.')}" if self.path else str(self.origin)

    @property
    def origin(self) -> Origin:
        if not self.data:
            return self.document
        return Origin(self.document.file, line_of(self.data, self.document.line, self.path))

    def at(self, *steps: str | int) -> "Place":
        return replace(self, path=self.path + steps)

    def error(self, what: str, hint: str = "") -> ConfigError:
        return ConfigError(what, where=self, hint=hint)

    def unsupported(self, feature: str, hint: str = "") -> UnsupportedError:
        return UnsupportedError(f"cede does not support {feature}", where=self, hint=hint)

    def text(self, value: Any) -> str:
        if value is not None and not isinstance(value, str):
            hint = "" if isinstance(value, dict | list) else "Put the value in quotes."
            raise self.error(f"expected text, found {type_name(value)}", hint)
        return value or ""

    def mapping(self, value: Any) -> dict[str, Any]:
        if value is not None and not isinstance(value, dict):
            raise self.error(f"expected a map, found {type_name(value)}")
        return value or {}

    def sequence(self, value: Any) -> list[Any]:
        if value is not None and not isinstance(value, list):
            raise self.error(f"expected a list, found {type_name(value)}")
        return value or []

    def text_map(self, value: Any) -> dict[str, str]:
        """Null values become empty text, as the API server stores them."""
        return {
            key: item if isinstance(item, str) else self.at(key).text(item)
            for key, item in self.mapping(value).items()
        }

    def note(self, what: str) -> None:
        if self.notes is not None:
            self.notes.append(f"{self}: {what}")

    def spelt(self, value: Any, names: Iterable[str]) -> dict[str, Any]:
        """A map, with those keys corrected that differ from one of `names` in case alone."""
        if self.notes is None:
            return self.mapping(value)
        proper, spelt = {name.lower(): name for name in names}, dict[str, Any]()
        for key, item in self.mapping(value).items():
            name = proper.get(key.lower(), key)
            if name != key and not self.forgiving:
                self.at(key).note(f"read as `{name}`")
            spelt[name] = merge_patch(spelt[name], item) if name in spelt else item
        return spelt

    def refuse_unknown(self, mapping: dict[str, Any], known: Iterable[str]) -> None:
        names = list(known)
        for key in mapping:
            if key not in names:
                near = nearest(key, names)
                hint = f"Did you mean `{near}`?" if near else f"The fields here are: {', '.join(names)}."
                if not self.forgiving:
                    raise self.at(key).error("unknown field", hint)
                self.at(key).note(f"has no effect: unknown field. {hint}")

    def convert(self, value: Any, block: type[_Block]) -> _Block:
        """A typed block. Null fields take their defaults, and unknown fields are errors."""
        return msgspec.convert(self._checked(value, _type_info(block)), block)

    def _checked(self, value: Any, expected: inspect.Type) -> Any:
        match expected:
            case inspect.StructType(fields=fields):
                return self._checked_fields(self.mapping(value), fields)
            case inspect.UnionType(types=(only, inspect.NoneType())):
                return self._checked(value, only)
            case inspect.VarTupleType(item_type=item_type):
                items = enumerate(self.sequence(value))
                return [self.at(index)._checked(item, item_type) for index, item in items]
            case inspect.DictType(value_type=value_type):
                return (
                    self.text_map(value) if isinstance(value_type, inspect.StrType) else self.mapping(value)
                )
            case inspect.StrType():
                return self.text(value)
            case inspect.BoolType() if type(value) is not bool:
                raise self.error(f"expected true or false, found {type_name(value)}")
            case inspect.IntType():
                return self._integer(value)
        return value

    def _checked_fields(self, mapping: dict[str, Any], fields: tuple[inspect.Field, ...]) -> dict[str, Any]:
        names = [each.encode_name for each in fields]
        mapping = self.spelt(mapping, names)
        self.refuse_unknown(mapping, names)
        checked = {}
        for name, each in zip(names, fields, strict=True):
            if mapping.get(name) is not None:
                checked[name] = self.at(name)._checked(mapping[name], each.type)
            if each.required and checked.get(name, "") == "":
                raise self.error(f"`{name}` is missing")
        return checked

    def _integer(self, value: Any) -> int:
        if type(value) is int or (isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,18}", value)):
            return int(value)
        raise self.error("expected a whole number")


@cache
def _type_info(block: type) -> inspect.Type:
    return inspect.type_info(block)


def merge_patch(target: Any, patch: Any) -> Any:
    if not isinstance(patch, dict):
        return patch
    merged = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = merge_patch(merged.get(key), value)
    return merged


def type_name(value: Any) -> str:
    return _TYPE_NAMES.get(type(value), "nothing")


def nearest(word: str, names: Iterable[str]) -> str:
    """The name that `word` is likely a misspelling of, or empty."""
    by_lower_case = {name.lower(): name for name in names}
    matches = difflib.get_close_matches(word[:100].lower(), by_lower_case, n=1, cutoff=0.75)
    return by_lower_case[matches[0]] if matches else ""


def _printable(key: str) -> str:
    return key[:100] if key.isprintable() else ascii(key[:100])
