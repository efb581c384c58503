"""The API server's `fieldsV1` format, as sets of paths that can be found in a manifest."""

import functools
import json
from collections.abc import Iterable
from typing import Any

from cede.config.manifest import Manifest

# Steps as the server spells them: `f:spec`, `k:{"name":"web"}`, `v:"a-finalizer"`.
FieldPath = tuple[str, ...]
FieldSet = frozenset[FieldPath]
# Map keys and list indexes, valid for one manifest only.
Position = tuple[str | int, ...]


def field_path(*names: str) -> FieldPath:
    return tuple(f"f:{name}" for name in names)


def parse(fields: dict[str, Any]) -> FieldSet:
    paths = []
    stack: list[tuple[FieldPath, dict[str, Any]]] = [((), fields)]
    while stack:
        path, node = stack.pop()
        if path and (not node or "." in node):
            paths.append(path)
        stack.extend(((*path, step), child) for step, child in node.items() if step != ".")
    return frozenset(paths)


def serialise(paths: Iterable[FieldPath]) -> dict[str, Any]:
    members = set(paths)
    root: dict[str, Any] = {}
    for path in sorted(members):
        node = root
        for depth, step in enumerate(path):
            if path[:depth] in members:
                node["."] = {}
            node = node.setdefault(step, {})
    return root


def ancestors(paths: Iterable[FieldPath]) -> FieldSet:
    return frozenset(path[:depth] for path in paths for depth in range(1, len(path)))


def under(path: tuple[Any, ...], roots: Iterable[tuple[Any, ...]]) -> bool:
    """Whether `path` is one of `roots`, or lies inside one."""
    return any(path[: len(root)] == root for root in roots)


class Locator:
    """Finds paths in one tree. Sets of paths share most of their steps, so each is taken only once."""

    def __init__(self, tree: Any) -> None:
        self._found: dict[FieldPath, tuple[Position, Any] | None] = {(): ((), tree)}

    def __call__(self, path: FieldPath) -> Position | None:
        found = self._walk(path)
        return found[0] if found else None

    def _walk(self, path: FieldPath) -> tuple[Position, Any] | None:
        if path not in self._found:
            self._found[path] = None
            if parent := self._walk(path[:-1]):
                position, node = parent
                step = _find(node, path[-1])
                if step is not None and node[step] is not None:
                    self._found[path] = (*position, step), node[step]
        return self._found[path]


def locate(tree: Any, path: FieldPath) -> Position | None:
    """Where `path` is in `tree`. A null counts as absent."""
    return Locator(tree)(path)


def value_at(tree: Any, position: Position) -> Any:
    for step in position:
        tree = tree[step]
    return tree


def extract(tree: Manifest, paths: FieldSet, containers: FieldSet = frozenset()) -> Manifest:
    """The part of `tree` that `paths` name. It shares values with `tree`.

    A path with nothing below it stands for its whole value, unless it is among `containers`.
    """
    extracted: Manifest = _extract(tree, serialise(paths), (), containers)
    return extracted


def remove(tree: Any, positions: Iterable[Position]) -> None:
    """Delete in place, with any container that this empties. Later items go first, so indexes stay true."""
    wanted = set(positions)
    for position in sorted((each for each in wanted if not under(each[:-1], wanted)), reverse=True):
        while len(position) > 1 and len(value_at(tree, position[:-1])) == 1 and isinstance(position[-2], str):
            position = position[:-1]
        del value_at(tree, position[:-1])[position[-1]]


def _extract(value: Any, fields: dict[str, Any], path: FieldPath, containers: FieldSet) -> Any:
    steps = [step for step in fields if step != "."]
    if not isinstance(value, dict | list) or (path and not steps and path not in containers):
        return value
    kept: dict[Any, Any] = {}
    for step in steps:
        if (found := _find(value, step)) is not None:
            kept[found] = _extract(value[found], fields[step], (*path, step), containers)
            if step.startswith("k:"):
                kept[found] = {**_decode(step), **kept[found]}
    return kept if isinstance(value, dict) else [kept[index] for index in sorted(kept)]


def _find(node: Any, step: str) -> Any:
    if step.startswith("f:"):
        return step[2:] if isinstance(node, dict) and step[2:] in node else None
    if not isinstance(node, list):
        return None
    wanted = _decode(step)
    if step.startswith("v:"):
        return node.index(wanted) if wanted in node else None
    if step.startswith("i:"):
        return wanted if wanted < len(node) else None
    return next((index for index, item in enumerate(node) if _has_key(item, wanted)), None)


def _has_key(item: Any, key: dict[str, Any]) -> bool:
    """Git may leave out a part of the key that the server defaults, such as a port's protocol."""
    if not isinstance(item, dict) or not key.keys() & item.keys():
        return False
    return all(item.get(name, "TCP" if name == "protocol" else value) == value for name, value in key.items())


@functools.lru_cache(maxsize=4096)
def _decode(step: str) -> Any:
    return json.loads(step[2:])
