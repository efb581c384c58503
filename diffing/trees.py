"""Manifests whose lists are keyed by identity, so that one path means one field in all of them."""

import enum
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from cede.diffing.fieldsets import Position
from cede.diffing.identity import Item, identify

Path = tuple[str | Item, ...]

_PLAIN_KEY = re.compile(r"[A-Za-z_][A-Za-z0-9_-]*")


class Absent(enum.Enum):
    """No value at all, as opposed to null."""

    ABSENT = "absent"


ABSENT = Absent.ABSENT


class Keyed(dict[Item, Any]):
    """A list, in order, by the identity of its items."""


def align(*trees: Any, key_scalars: bool = False) -> list[Any]:
    """Keyed copies of `trees`. A list of scalars stays one value unless `key_scalars` is set."""
    maps = [tree for tree in trees if isinstance(tree, dict)]
    lists = [tree for tree in trees if isinstance(tree, list)]
    if lists and (key_scalars or any(isinstance(item, dict | list) for items in lists for item in items)):
        keys = iter(identify(lists))
        trees = tuple(
            Keyed(zip(next(keys), tree, strict=True)) if isinstance(tree, list) else tree for tree in trees
        )
    elif not maps:
        return list(trees)
    aligned: list[Any] = [type(tree)(tree) if isinstance(tree, dict) else tree for tree in trees]
    nodes = [node for node in aligned if isinstance(node, dict)]
    for key in {key: None for node in nodes for key, value in node.items() if isinstance(value, dict | list)}:
        holders = [node for node in nodes if key in node]
        children = align(*(node[key] for node in holders), key_scalars=key_scalars)
        for node, child in zip(holders, children, strict=True):
            node[key] = child
    return aligned


def plain(tree: Any) -> Any:
    """The JSON that a keyed tree stands for."""
    if isinstance(tree, Keyed):
        return [plain(item) for item in tree.values()]
    if isinstance(tree, dict):
        return {key: plain(value) for key, value in tree.items()}
    return tree


def get(tree: Any, path: Path) -> Any:
    for step in path:
        if not isinstance(tree, dict) or step not in tree:
            return ABSENT
        tree = tree[step]
    return ABSENT if tree is None else tree


def put(tree: Any, path: Path, source: Any) -> None:
    """Copy `source`'s value at `path` into `tree`; a new list item goes where `source` has it."""
    for step in path[:-1]:
        source = source[step]
        if not isinstance(tree.get(step), dict):
            tree[step] = type(source)()
        tree = tree[step]
    last = path[-1]
    if isinstance(tree, Keyed) and isinstance(last, Item) and last not in tree:
        order, theirs = list(tree.items()), list(source)
        before = set(theirs[: theirs.index(last)])
        place = max((index + 1 for index, (key, _) in enumerate(order) if key in before), default=0)
        tree.clear()
        tree.update([*order[:place], (last, source[last]), *order[place:]])
    else:
        tree[last] = source[last]


def delete(tree: Any, path: Path) -> None:
    parent = get(tree, path[:-1])
    if isinstance(parent, dict):
        parent.pop(path[-1], None)


def path_at(tree: Any, position: Position) -> Path:
    """The path of a position. One that runs into a plain list ends there, and one that is absent is empty."""
    path: list[str | Item] = []
    for step in position:
        if not isinstance(tree, dict):
            break
        key = list(tree)[step] if isinstance(step, int) else step
        if key not in tree:
            return ()
        path.append(key)
        tree = tree[key]
    return tuple(path)


def position_at(tree: Any, path: Path) -> Position:
    position: list[str | int] = []
    for step in path:
        position.append(list(tree).index(step) if isinstance(step, Item) else step)
        tree = tree[step]
    return tuple(position)


def unequal(one: Any, other: Any, path: Path = ()) -> Iterator[Path]:
    """The shallowest paths at or below `path` that have no counterpart or hold another scalar."""
    if isinstance(one, dict) and type(one) is type(other):
        for key in {**one, **other}:
            yield from unequal(get(one, (key,)), get(other, (key,)), (*path, key))
    elif one != other:
        yield path


def show(path: Sequence[str | Item]) -> str:
    """`spec.http[name=primary].timeout`, or `metadata.labels["a.io/b"]`."""
    parts = []
    for step in path:
        if isinstance(step, Item):
            parts.append(f"[{step.label}]")
        elif _PLAIN_KEY.fullmatch(step):
            parts.append(f".{step}")
        else:
            parts.append(f"[{json.dumps(step, ensure_ascii=False)}]")
    return "".join(parts).removeprefix(".")


def copy(tree: Any) -> Any:
    return type(tree)({key: copy(value) for key, value in tree.items()}) if isinstance(tree, dict) else tree
