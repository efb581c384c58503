"""Which item of one list is which item of another: by what names it, else by what it resembles."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from cede.config.manifest import dig

# Ways to name an item, best first. The first field must be there; the others refine it.
_NAMINGS: tuple[tuple[str, ...], ...] = (
    ("mountPath",),
    ("name",),
    ("name", "namespace", "sectionName", "port"),
    ("name", "kind", "namespace"),
    ("destination.host", "destination.subset"),
    ("destination.host", "destination.subset", "destination.port.number"),
    ("metadata.name",),
    ("containerPort",),
    ("port",),
    ("service",),
    ("ip",),
    ("key",),
    ("host",),
    ("path",),
    ("topologyKey",),
)
_MOST_COMPARISONS = 40_000


@dataclass(frozen=True)
class Item:
    """A list item in a path: `name=web`, or its index where nothing names it."""

    label: str
    ambiguous: bool = field(default=False, compare=False)  # It resembled several items equally.


@dataclass
class _Match:
    """One item as it stands in several lists."""

    name: str | None
    places: dict[int, int]  # Its index, by list.
    ambiguous: bool = False


def identify(lists: Sequence[list[Any]]) -> list[list[Item]]:
    """A key for each item of each list, equal where two items are the same one."""
    present = {key for items in lists for item in items if isinstance(item, dict) for key in item}
    possible = (naming for naming in _NAMINGS if naming[0].partition(".")[0] in present)
    namings = [naming for naming in possible if all(_tells_apart(naming, items) for items in lists)]
    matches: list[_Match] = []
    for side, items in enumerate(lists):
        names = [next(filter(None, (_name(naming, item) for naming in namings)), None) for item in items]
        by_name = {match.name: match for match in matches if match.name}
        for index, name in enumerate(names):
            if name in by_name:
                by_name[name].places[side] = index
        _pair_by_likeness(lists, side, names, matches)
        placed = {match.places.get(side) for match in matches}
        matches += [_Match(name, {side: index}) for index, name in enumerate(names) if index not in placed]
    return _keys(lists, matches)


def _keys(lists: Sequence[list[Any]], matches: list[_Match]) -> list[list[Item]]:
    keys: list[dict[int, Item]] = [{} for _ in lists]
    taken: set[str] = set()
    for match in matches:
        label = match.name or str(next(iter(match.places.values())))
        while label in taken:
            label += "'"
        taken.add(label)
        for side, index in match.places.items():
            keys[side][index] = Item(label, match.ambiguous)
    return [[side[index] for index in sorted(side)] for side in keys]


def _name(naming: tuple[str, ...], item: Any) -> str | None:
    if not isinstance(item, dict) or naming[0].partition(".")[0] not in item:
        return None
    values = [(path.rpartition(".")[2], dig(item, *path.split("."))) for path in naming]
    if not isinstance(values[0][1], str | int):
        return None
    return ",".join(f"{label}={value}" for label, value in values if isinstance(value, str | int))


def _tells_apart(naming: tuple[str, ...], items: list[Any]) -> bool:
    names = [name for item in items if (name := _name(naming, item))]
    return len(set(names)) == len(names)


def _pair_by_likeness(
    lists: Sequence[list[Any]], side: int, names: list[str | None], matches: list[_Match]
) -> None:
    """Pair what names could not. Two items with different names are never the same."""
    placed = {match.places.get(side) for match in matches}
    items = {index: item for index, item in enumerate(lists[side]) if index not in placed}
    free = {number: match for number, match in enumerate(matches) if side not in match.places}

    def versions(match: _Match) -> list[Any]:
        return [lists[other][index] for other, index in match.places.items() if other != side]

    for index, item in list(items.items()):
        twin = next((number for number, match in free.items() if item in versions(match)), None)
        if twin is not None:
            free.pop(twin).places[side] = index
            del items[index]
    if not free or len(items) * len(free) > _MOST_COMPARISONS:
        return
    traits = {index: set(_traits(item)) for index, item in items.items()}
    known = {number: [set(_traits(version)) for version in versions(match)] for number, match in free.items()}
    scores = {
        (index, number): max(_likeness(traits[index], other) for other in known[number])
        for index in items
        for number, match in free.items()
        if not (names[index] and match.name)
    }
    one_for_one = len(items) == len(free)

    def rank(pair: tuple[int, int]) -> tuple[float, int]:
        return -scores[pair], abs(pair[0] - next(iter(matches[pair[1]].places.values())))

    for index, number in sorted(scores, key=rank):
        score = scores[index, number]
        if index in items and number in free and (score or one_for_one):
            match = free.pop(number)
            del items[index]
            rivals = [(other, number) for other in items] + [(index, other) for other in free]
            match.ambiguous |= any(scores.get(rival) == score for rival in rivals)
            match.places[side] = index


def _traits(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """An item's leaves, but for weights: those move, and so say nothing of which item it is."""
    if isinstance(value, dict):
        for key, child in value.items():
            if key != "weight":
                yield from _traits(child, (*path, key))
    elif isinstance(value, list):
        for child in value:
            yield from _traits(child, path)
    else:
        yield path, value


def _likeness(one: set[Any], other: set[Any]) -> float:
    return len(one & other) / (len(one | other) or 1)
