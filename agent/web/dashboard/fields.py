"""Who holds which field of the objects that a rollout steers. It is pure, and knows no router by name."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal

from msgspec import UNSET

from cede import routers
from cede.agent.loans.holding import Holding, is_resting
from cede.config.errors import RouteError
from cede.config.manifest import Manifest
from cede.config.names import HASH_LABEL, PINNED_BY_ANNOTATION, SYNC_MANAGER
from cede.config.traffic import Traffic
from cede.diffing import trees
from cede.diffing.holders import Holders
from cede.diffing.identity import Item
from cede.diffing.ownership import Owner, owners_of
from cede.diffing.results import Result
from cede.diffing.trees import ABSENT, Path

Holder = Literal["git", "loan", "pin", "generated", "other"]

_BYSTANDERS = 8  # Fields that no rollout touches are there for contrast, and a route can have thousands.


class HeldField(Result, frozen=True, kw_only=True):
    path: str
    holder: Holder
    managers: tuple[str, ...]  # As the API server has them.
    live: Any = UNSET
    resting: Any = UNSET  # What a loan goes back to. Left out where the hand-back removes the field.


class HeldObject(Result, frozen=True, kw_only=True):
    kind: str
    namespace: str
    name: str
    exists: bool
    on_loan_since: str | None = None
    fields: tuple[HeldField, ...] = ()
    more_fields: int = 0


def held_object(holding: Holding) -> HeldObject:
    key, loan = holding.route.key, holding.loan
    steered, bystanders = _fields(holding, holding.live) if holding.live else ([], [])
    return HeldObject(
        kind=key.kind,
        namespace=key.namespace,
        name=key.name,
        exists=holding.live is not None,
        on_loan_since=loan.since if loan else None,
        fields=(*steered, *bystanders[:_BYSTANDERS]),
        more_fields=len(bystanders[_BYSTANDERS:]),
    )


def _fields(holding: Holding, manifest: Manifest) -> tuple[list[HeldField], list[HeldField]]:
    """Those that the rollout steers, whether or not it holds them now, and the rest."""
    route = holding.route
    generated = route.role == "generated"
    live, base, *probes = trees.align(manifest, manifest if generated else holding.base, *_probes(holding))
    holders = Holders(manifest, live, owners_of(manifest))
    weights = list(trees.unequal(probes[0], probes[1])) if probes else []
    # Another controller takes its fields without leaving a loan.
    lent = route.role != "pin" and (holding.loan is not None or not is_resting(holding.reading))
    borrowed = list(dict.fromkeys([*weights, *(trees.unequal(live, base) if lent else ())]))
    roots = [] if generated else [root for root in route.fields if root[-1] != PINNED_BY_ANNOTATION]
    leaves = [path for root in roots for path in _leaves(live, root, borrowed)]
    pins = [path for path in leaves if path[-1] == HASH_LABEL]

    def field(path: Path, holder: Holder | None) -> HeldField:
        owners = holders.around(path) or holders.of(path)
        return HeldField(
            path=trees.show(path),
            holder=holder or _standing_holder(owners),
            managers=tuple(sorted({owner.manager for owner in owners})),
            live=_value(live, path),
            resting=_value(base, path) if holder == "loan" else UNSET,
        )

    steered = [field(path, "generated" if generated else "loan" if lent else None) for path in borrowed]
    steered += [field(path, "pin") for path in pins]
    return steered, [
        field(path, None) for path in leaves if path not in pins and not _names_its_item(live, path)
    ]


def _probes(holding: Holding) -> list[Manifest]:
    """The object with all traffic on one side, then on the other: only its weights differ."""
    route, base = holding.route, holding.base
    if route.role != "pin" and base is not None:
        with suppress(RouteError):
            return [routers.overlay(route, base, Traffic(w), version=holding.version) for w in (0, 100)]
    return []


def _leaves(tree: Any, path: Path, but: list[Path]) -> Iterator[Path]:
    node = trees.get(tree, path)
    if path in but or node is ABSENT:
        return
    if isinstance(node, dict) and node:
        for step in node:
            yield from _leaves(tree, (*path, step), but)
    else:
        yield path


def _names_its_item(tree: Any, path: Path) -> bool:
    """Whether the path already says it, as in `http[name=primary].name`."""
    labels = [step.label for step in path if isinstance(step, Item)]
    return bool(labels) and f"{path[-1]}={trees.get(tree, path)}" in labels[-1].split(",")


def _standing_holder(owners: list[Owner]) -> Holder:
    return "git" if any(owner.manager == SYNC_MANAGER for owner in owners) else "other"


def _value(tree: Any, path: Path) -> Any:
    value = trees.get(tree, path)
    return UNSET if value is ABSENT else trees.plain(value)
