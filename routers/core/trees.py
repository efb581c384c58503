"""Forgiving access to manifests, which may be in any shape before the API server has seen them."""

from typing import Any

from cede.config.manifest import dig

Node = dict[str, Any]


def nodes(tree: Any, *keys: str) -> list[Node]:
    """The mappings in the list under `keys`. They are the originals, so edits reach `tree`."""
    found = dig(tree, *keys)
    return [item for item in found if isinstance(item, dict)] if isinstance(found, list) else []


def put(parent: Node, field: str, key: str, value: Any) -> None:
    """Set `parent[field][key]`. None removes it, and the map too if that was its last entry."""
    held = parent.get(field)
    if value is not None:
        parent[field] = {**(held if isinstance(held, dict) else {}), key: value}
    elif isinstance(held, dict) and key in held:
        del held[key]
        if not held:
            del parent[field]


def find(items: list[Any], wanted: Node) -> int:
    """The position of this very node, whatever equal ones come before it."""
    return next(index for index, item in enumerate(items) if item is wanted)
