"""How Istio joins a route of a delegate VirtualService to the root route that hands requests to it."""

from cede.config.manifest import dig
from cede.routers.core.conditions import Condition
from cede.routers.core.trees import Node

MIRRORING = ("mirror", "mirrors", "mirrorPercentage", "mirrorPercent")
MUST_REPEAT = ("ignoreUriCase", "sourceNamespace")  # Istio drops a route that leaves these to its root.
_TEXTS = ("uri", "scheme", "method", "authority")
_TEXT_MAPS = ("headers", "withoutHeaders", "queryParams")


def outline(root: Node) -> Node:
    """All of a root route that bears on header and mirror routes. It is stored in loans."""
    noted = {
        "match": root.get("match"),
        "rewrites": dig(root, "rewrite", "uri") is not None,
        "mirroring": [field for field in MIRRORING if root.get(field) is not None],
    }
    return {name: value for name, value in noted.items() if value}


def joined(root: Node, own: Node) -> Node:
    """A delegate's match replaces its root's, field by field and header by header."""
    maps = (field for field in (*_TEXT_MAPS, "sourceLabels") if root.get(field) and own.get(field))
    return root | own | {field: root[field] | own[field] for field in maps}


def fits(root: Node, own: Node) -> bool:
    """Whether Istio takes `own` for a part of `root`. It drops a route with a match that fits no root's."""
    pairs = [(root.get(field), own.get(field)) for field in _TEXTS]
    for field in _TEXT_MAPS:
        pairs += [(dig(root, field, name), text) for name, text in (own.get(field) or {}).items()]
    labels = root.get("sourceLabels") or {}
    return (
        all(_narrows(outer, inner) for outer, inner in pairs)
        and bool(root.get("ignoreUriCase")) == bool(own.get("ignoreUriCase"))
        and root.get("sourceNamespace") in (None, "", own.get("sourceNamespace"))
        and len({root.get("port"), own.get("port")} - {None, 0}) < 2
        and all(labels.get(name, value) == value for name, value in (own.get("sourceLabels") or {}).items())
        and (not root.get("gateways") or set(own.get("gateways") or ()) <= set(root["gateways"]))
    )


def _narrows(root: Node | None, own: Node | None) -> bool:
    """Istio compares only texts: a regex, an empty text or a bare test for presence always conflicts."""
    if root is None or own is None:
        return True
    outer, inner = Condition.of(root), Condition.of(own)
    if not (outer and outer.value and inner) or "regex" in (outer.kind, inner.kind):
        return False
    return inner == outer if outer.kind == "exact" else inner.value.startswith(outer.value)
