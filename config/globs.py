"""Argo CD's globs: `*` and `?` also match `/`; `[a-c]`, `[!a]`, `{a,b}` and `\\` escapes.

A match tracks the set of positions that the pattern so far can reach, so it never backtracks.
"""

import re
from functools import lru_cache

_MAX_NESTING = 32
_RANGE = re.compile(r"(?:\\(.)|([^]\\]))(?:-([^]]))?", re.DOTALL)
_TERM = re.compile(rf"\[!?+(?:{_RANGE.pattern})++\]|\\.|.", re.DOTALL)


def glob_matches(pattern: str, text: str) -> bool:
    """Whether `pattern` matches the whole of `text`. A malformed pattern matches nothing."""
    terms, reached = _terms(pattern), {0}
    braces: list[tuple[set[int], set[int]]] = []  # Where each open one began, and where its options ended.
    for term in terms or ():
        if term == "{":
            braces.append((reached, set()))
        elif term in (",", "}") and braces:
            began, ended = braces.pop() if term == "}" else braces[-1]
            ended |= reached
            reached = ended if term == "}" else began
        elif term == "*":
            reached = set(range(min(reached), len(text) + 1)) if reached else reached
        else:
            reached = {at + 1 for at in reached if at < len(text) and _accepts(term, text[at])}
    return terms is not None and len(text) in reached


def is_valid_glob(pattern: str) -> bool:
    return _terms(pattern) is not None


@lru_cache(maxsize=1024)
def _terms(pattern: str) -> list[str] | None:
    terms, depth = [], 0
    for term in (found[0] for found in _TERM.finditer(pattern)):
        depth = max(depth + (term == "{") - (term == "}"), 0)
        backwards = term[0] == "[" and any(low > high for low, high in _ranges(term))
        if term in ("[", "\\") or backwards or depth > _MAX_NESTING:  # Alone, those two were left open.
            return None
        terms.append(term)
    return None if depth else terms


def _accepts(term: str, character: str) -> bool:
    if term[0] != "[":
        return term == "?" or term[-1] == character
    return any(low <= character <= high for low, high in _ranges(term)) != (term[1] == "!")


def _ranges(brackets: str) -> list[tuple[str, str]]:
    found = _RANGE.findall(brackets[1:].removeprefix("!"))
    return [(escaped or low, high or escaped or low) for escaped, low, high in found]
