"""Argo CD's globs: `*` and `?` also match `/`; `[a-c]`, `[!a]`, `{a,b}` and `\\` escapes.

A match tracks the set of positions that the pattern so far can reach, so it never backtracks.
"""

from dataclasses import dataclass
from functools import lru_cache

_MAX_NESTING = 32


@dataclass(frozen=True)
class _OneOf:
    """One character."""

    ranges: tuple[tuple[str, str], ...]
    negated: bool = False

    def accepts(self, character: str) -> bool:
        return any(low <= character <= high for low, high in self.ranges) != self.negated


@dataclass(frozen=True)
class _Either:
    options: tuple[tuple["_Term", ...], ...]


_Term = _OneOf | _Either | None  # None is the star.


def glob_matches(pattern: str, text: str) -> bool:
    """Whether `pattern` matches the whole of `text`. A malformed pattern matches nothing."""
    terms = _compile(pattern)
    return terms is not None and len(text) in _advance(terms, text, {0})


def is_valid_glob(pattern: str) -> bool:
    return _compile(pattern) is not None


def _advance(terms: tuple[_Term, ...], text: str, reached: set[int]) -> set[int]:
    for term in terms:
        if not reached:
            break
        if term is None:
            reached = set(range(min(reached), len(text) + 1))
        elif isinstance(term, _OneOf):
            reached = {at + 1 for at in reached if at < len(text) and term.accepts(text[at])}
        else:
            reached = {at for option in term.options for at in _advance(option, text, reached)}
    return reached


@lru_cache(maxsize=1024)
def _compile(pattern: str) -> tuple[_Term, ...] | None:
    try:
        return _sequence(list(reversed(pattern)), depth=0)
    except (IndexError, ValueError):  # IndexError: the pattern ended inside brackets or an escape.
        return None


def _sequence(rest: list[str], depth: int) -> tuple[_Term, ...]:
    terms: list[_Term] = []
    while rest and not (depth and rest[-1] in ",}"):
        character = rest.pop()
        if character == "*":
            terms.append(None)
        elif character == "?":
            terms.append(_OneOf((), negated=True))
        elif character == "[":
            terms.append(_character_class(rest))
        elif character == "{":
            terms.append(_alternatives(rest, depth + 1))
        else:
            literal = rest.pop() if character == "\\" else character
            terms.append(_OneOf(((literal, literal),)))
    return tuple(terms)


def _alternatives(rest: list[str], depth: int) -> _Either:
    if depth > _MAX_NESTING:
        raise ValueError("braces nested too deeply")
    options = [_sequence(rest, depth)]
    while rest.pop() == ",":
        options.append(_sequence(rest, depth))
    return _Either(tuple(options))


def _character_class(rest: list[str]) -> _OneOf:
    negated = rest[-1] == "!"
    if negated:
        rest.pop()
    ranges = []
    while (low := rest.pop()) != "]":
        high = low = rest.pop() if low == "\\" else low
        if rest[-1] == "-" and rest[-2] != "]":
            rest.pop()
            high = rest.pop()
        ranges.append((low, high))
    if not ranges or any(low > high for low, high in ranges):
        raise ValueError("empty character class")
    return _OneOf(tuple(ranges), negated)
