"""The operators and functions of conditions. They work on JSON values, and never coerce types."""

import math
import operator
import re
import statistics
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from cede.config.durations import parse_duration
from cede.config.errors import CedeError, ConfigError
from cede.config.files.place import type_name


class ConditionError(CedeError):
    """A condition does not fit the value that it was given. The message names types, never values."""


def is_number(value: Any) -> bool:
    return type(value) in (int, float)


def is_nan(value: Any) -> bool:
    return isinstance(value, float) and math.isnan(value)


def is_empty(value: Any) -> bool:
    return value is None or (isinstance(value, list | dict | str) and not value)


def expect(value: Any, *types: type) -> Any:
    if type(value) not in types:
        advice = "; pick an element, as in result[0]" if isinstance(value, list) else ""
        raise ConditionError(f"expected {type_name(types[-1]())}, found {type_name(value)}{advice}")
    return value


def number(value: Any) -> Any:
    return expect(value, int, float)


def _text(value: Any) -> str:
    return str(expect(value, str))


def _equal(left: Any, right: Any) -> bool:
    if is_number(left) and isinstance(right, list):
        number(right)
    if is_number(right) and isinstance(left, list):
        number(left)  # Always unequal, which would silently disarm a failure condition.
    return bool(left == right) and isinstance(left, bool) == isinstance(right, bool)


def _alike(operation: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """An operation on two numbers or on two texts."""
    return lambda a, b: operation(a, _text(b)) if isinstance(a, str) else operation(number(a), number(b))


def _divide(left: Any, right: Any) -> float:
    if number(right) == 0:
        return math.copysign(math.inf, left) if number(left) and not is_nan(left) else math.nan
    return float(number(left) / right)


def _within(item: Any, collection: Any) -> bool:
    return collection is not None and any(_equal(item, each) for each in expect(collection, dict, list))


def _on_texts(test: Callable[[str, str], Any]) -> Callable[[Any, Any], bool]:
    return lambda a, b: a is not None and b is not None and bool(test(_text(a), _text(b)))


RELATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "==": _equal,
    "!=": lambda a, b: not _equal(a, b),
    "<": _alike(operator.lt),
    "<=": _alike(operator.le),
    ">": _alike(operator.gt),
    ">=": _alike(operator.ge),
    "in": _within,
    "contains": _on_texts(operator.contains),
    "startsWith": _on_texts(str.startswith),
    "endsWith": _on_texts(str.endswith),
    "matches": _on_texts(lambda text, pattern: re.search(pattern, text)),
}
ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": _alike(operator.add),
    "-": lambda a, b: number(a) - number(b),
    "*": lambda a, b: number(a) * number(b),
    "/": _divide,
    "%": lambda a, b: math.fmod(number(a), number(b)),
    "**": lambda a, b: math.pow(number(a), number(b)),
    "^": lambda a, b: math.pow(number(a), number(b)),
}


def _aggregate(combine: Callable[[list[Any]], Any]) -> Callable[..., Any]:
    def apply(*values: Any) -> Any:
        numbers = [number(x) for value in values for x in (value if isinstance(value, list) else [value])]
        if not numbers and combine is not sum:
            raise ConditionError("there is no data: the list is empty")
        return math.nan if any(map(is_nan, numbers)) else combine(numbers)

    return apply


def _rounding(to_whole: Callable[[float], int]) -> Callable[[Any], Any]:
    return lambda value: to_whole(value) if math.isfinite(number(value)) else value


def _duration(text: Any) -> float:
    try:
        return parse_duration(_text(text).removeprefix("-")) * (-1 if text.startswith("-") else 1)
    except ConfigError:
        raise ConditionError("the argument of duration() is not a duration") from None


def _date(text: Any) -> float:
    moment = datetime.fromisoformat(_text(text))
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def element_at(collection: Any, key: Any) -> Any:
    if isinstance(collection, dict):
        return collection.get(_text(key))
    if isinstance(key, str):
        raise ConditionError(f"expected a map, found {type_name(collection)}")
    size = len(expect(collection, list))
    if not -size <= expect(key, int) < size:
        raise ConditionError(
            f"the list has only {size} elements" if size else "there is no data: the list is empty"
        )
    return collection[key]


# The least and the most arguments, and the function. Times and durations are seconds.
FUNCTIONS: dict[str, tuple[int, int, Callable[..., Any]]] = {
    "len": (1, 1, lambda value: len(expect(value, str, dict, list))),
    "isNil": (1, 1, lambda value: value is None),
    "default": (2, 2, lambda value, other: other if value is None else value),
    "isNaN": (1, 1, lambda value: math.isnan(number(value))),
    "isInf": (1, 1, lambda value: math.isinf(number(value))),
    **dict.fromkeys(("asInt", "int"), (1, 1, lambda value: int(expect(value, str, int, float)))),
    **dict.fromkeys(("asFloat", "float"), (1, 1, lambda value: float(expect(value, str, int, float)))),
    "abs": (1, 1, lambda value: abs(number(value))),
    "ceil": (1, 1, _rounding(math.ceil)),
    "floor": (1, 1, _rounding(math.floor)),
    "round": (1, 1, _rounding(lambda value: int(value + math.copysign(0.5, value)))),
    "max": (1, 99, _aggregate(max)),
    "min": (1, 99, _aggregate(min)),
    "sum": (1, 1, _aggregate(sum)),
    "mean": (1, 1, _aggregate(statistics.fmean)),
    "median": (1, 1, _aggregate(statistics.median)),
    "first": (1, 1, lambda values: element_at(values, 0)),
    "last": (1, 1, lambda values: element_at(values, -1)),
    "lower": (1, 1, lambda text: _text(text).lower()),
    "upper": (1, 1, lambda text: _text(text).upper()),
    "trim": (1, 1, lambda text: _text(text).strip()),
    "hasPrefix": (2, 2, lambda text, start: _text(text).startswith(_text(start))),
    "hasSuffix": (2, 2, lambda text, end: _text(text).endswith(_text(end))),
    "split": (2, 2, lambda text, sign: _text(text).split(_text(sign))),
    "keys": (1, 1, lambda value: list(expect(value, dict))),
    "values": (1, 1, lambda value: list(expect(value, dict).values())),
    "duration": (1, 1, _duration),
    "date": (1, 1, _date),
}
# Functions of a list and a predicate, given the elements and what the predicate made of each.
QUANTIFIERS: dict[str, Callable[[list[Any], list[Any]], Any]] = {
    "all": lambda _, found: all(found),
    "any": lambda _, found: any(found),
    "none": lambda _, found: not any(found),
    "one": lambda _, found: sum(found) == 1,
    "count": lambda _, found: sum(found),
    "filter": lambda elements, found: [x for x, kept in zip(elements, found, strict=True) if kept],
    "map": lambda _, found: found,
}
