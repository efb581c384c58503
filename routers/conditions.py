"""Combines a route's conditions on a path, method or header with those of a step."""

import re
from dataclasses import dataclass
from typing import Any

from cede.config.errors import RouteError
from cede.config.manifest import dig
from cede.config.traffic import HeaderRoute


@dataclass(frozen=True)
class Condition:
    kind: str  # `exact`, `prefix` or `regex`.
    value: str

    @classmethod
    def of(cls, match: Any) -> "Condition | None":
        """Reads `{exact: ...}` and its siblings, as Istio and a Rollout's steps write them."""
        kinds = [kind for kind in ("exact", "prefix", "regex") if dig(match, kind) is not None]
        return cls(kinds[0], str(match[kinds[0]])) if kinds else None

    def __str__(self) -> str:
        return f"{self.kind} {self.value!r}"


def required(match: Any, where: str) -> Condition:
    condition = Condition.of(match)
    if condition is None:
        raise RouteError("a step's match has no value", where=where, hint="Give it exact, prefix or regex.")
    return condition


def header_conditions(step: HeaderRoute, where: str) -> list[tuple[str, Condition]]:
    if not all(match.get("headerName") for match in step.match):
        raise RouteError(f"the step for {step.name!r} names no header", where=where, hint="Set headerName.")
    return [(str(match["headerName"]), required(match.get("headerValue"), where)) for match in step.match]


def both(parent: Condition | None, step: Condition, where: str) -> Condition | None:
    """The one condition that holds where both do, or None where that is never."""
    if parent is None or parent == step or parent == Condition("regex", ".*"):
        return step
    for one, other in ((parent, step), (step, parent)):
        if one.kind == "exact":
            return one if _accepts(other, one.value, where) else None
    if parent.kind == step.kind == "prefix":
        shorter, longer = sorted((parent, step), key=lambda condition: len(condition.value))
        return longer if longer.value.startswith(shorter.value) else None
    raise _inexpressible(f"the route's {parent} and the step's {step} cannot be written as one match", where)


def _accepts(condition: Condition, text: str, where: str) -> bool:
    if condition.kind == "regex":
        try:
            return re.fullmatch(condition.value, text) is not None
        except re.error as error:
            raise _inexpressible(f"the {condition} cannot be read: {error}", where) from None
    return text.startswith(condition.value) if condition.kind == "prefix" else text == condition.value


def _inexpressible(what: str, where: str) -> RouteError:
    return RouteError(what, where=where, hint="In the step, match on something that the route does not.")


def rewrite_conflict(where: str) -> RouteError:
    return RouteError(
        "the route rewrites the prefix that it matches, so a mirror step's narrower path would change that",
        where=where,
        hint="In the step, match on the method or on headers instead.",
    )
