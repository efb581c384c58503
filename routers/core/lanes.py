"""A lane is one list of weighted backends: an Istio route, a Gateway API rule, a whole OpenShift Route."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from cede.config.manifest import digest
from cede.config.traffic import Route
from cede.routers.core.trees import Node

FOLLOWED = "followed"  # A Route's option: another controller runs the rollout. It is never stored.


@dataclass(eq=False)
class Lane:
    """A view into a manifest: editing its nodes edits the manifest."""

    section: str  # The field that holds it, such as `spec.http`.
    node: Node
    backends: list[tuple[str, Node]]  # Stable and canary go by their names in the Route.
    name: str = ""
    index: int | None = None  # For messages only.
    match: Any = None  # What it matches, in a form that the API server's defaults do not change.
    # Other rollouts' mirror routes, which repeat this lane's backends and must keep its weights.
    copies: list["Lane"] = field(default_factory=list)

    taken_for: dict[str, str] = field(default_factory=dict)  # Backends that only resemble one of the pair.

    @property
    def label(self) -> str:
        return self.name or (self.section if self.index is None else f"{self.section}[{self.index}]")

    @property
    def names(self) -> list[str]:
        return [name for name, _ in self.backends]

    def place(self, route: Route) -> str:
        return f"{route.key}, {self.section}[{self.name}]" if self.name else f"{route.key}, {self.label}"

    def backend(self, name: str) -> Node | None:
        return next((node for each, node in self.backends if each == name), None)

    def holds_pair(self, route: Route) -> bool:
        return route.stable in self.names and route.canary in self.names

    def set_weight(self, name: str, weight: int | None) -> None:
        for lane in (self, *self.copies):
            backend = lane.backend(name)
            if backend is None or backend.get("weight") == weight:
                continue
            if weight is None:
                del backend["weight"]
            else:
                backend["weight"] = weight

    def identity(self) -> Node:
        """How a loan refers to this lane."""
        likeness = {"in": self.section, "match": digest(self.match)[:8], "to": digest(sorted(self.names))[:8]}
        return likeness | {"name": self.name} if self.name else likeness


def with_namesakes(route: Route, lanes: list[Lane], namesake: Callable[[Node], str]) -> list[Lane]:
    """Counts backends as stable or canary by the name that Argo Rollouts would give them.

    Under that controller all of them do, and a second one is NAME#POSITION. cede itself steers a namesake
    only for want of the pair, on a lane that the Rollout names or in an object that has no pair at all.
    """
    followed, paired = route.options.get(FOLLOWED), any(lane.holds_pair(route) for lane in lanes)
    pair = route.stable, route.canary
    for lane in lanes:
        if paired and not followed and lane.name not in route.options.get("routes", ()):
            continue
        for position, (name, node) in enumerate(lane.backends):
            alias = name if name in pair else namesake(node)
            if alias in pair and alias not in lane.names:
                lane.backends[position], lane.taken_for[name] = (alias, node), alias
            elif alias in pair and followed and lane.backend(alias) is not node:
                lane.backends[position] = f"{alias}#{position}", node
    return lanes


# An unnamed lane is recognised by as much as is left of it: an edit may change its match, or its backends.
_LIKENESSES: tuple[Callable[[Node], Any], ...] = (
    lambda identity: (identity.get("match"), identity.get("to")),
    lambda identity: identity.get("match"),
    lambda identity: identity.get("to"),
    lambda identity: None,
)


def recognise(known: Sequence[Node], lanes: Sequence[Lane]) -> dict[int, Lane]:
    """The lane that each stored identity now stands for, by its position in `known`."""
    found: dict[int, Lane] = {}
    identities = {lane: lane.identity() for lane in lanes}
    for likeness in _LIKENESSES:
        groups: dict[Any, tuple[list[int], list[Lane]]] = {}
        for index, identity in enumerate(known):
            if index not in found:
                key = identity.get("in"), identity.get("name"), likeness(identity)
                groups.setdefault(key, ([], []))[0].append(index)
        for lane, identity in identities.items():
            if lane not in found.values():
                key = identity["in"], identity.get("name"), likeness(identity)
                groups.setdefault(key, ([], []))[1].append(lane)
        for indexes, candidates in groups.values():
            # Lookalikes are told apart by their order, but only while none has come or gone.
            if len(indexes) == len(candidates) or likeness is _LIKENESSES[0]:
                found.update(zip(indexes, candidates, strict=False))
    return found


def recognise_renamed(
    known: Sequence[Node], found: dict[int, Lane], lanes: Sequence[Lane]
) -> dict[int, Lane]:
    """For named identities that were not found: a lane under a new name, with the same match and backends."""
    names = {identity.get("name") for identity in known}
    strangers = [lane for lane in lanes if lane.name not in names and lane not in found.values()]
    return {
        index: lane
        for index, identity in enumerate(known)
        if index not in found and "name" in identity
        for lane in strangers[::-1]
        if lane.identity() | {"name": identity["name"]}
        == {name: identity.get(name) for name in ("in", "match", "to", "name")}
    }
