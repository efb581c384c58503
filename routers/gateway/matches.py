"""What a Gateway API match asks of a request, and which of two matches a gateway prefers."""

import re
from typing import Any

from cede.config.errors import RouteError
from cede.config.manifest import dig
from cede.routers.core.conditions import Condition, both, mirror_conditions
from cede.routers.core.trees import Node, nodes

# Conditions that must all hold, by field. What always holds is left out, so server defaults change nothing.
Scope = dict[tuple[str, ...], Condition]

PATH = ("path",)
_METHOD = ("method",)
_GRPC_FIELDS = (("grpc", "service"), ("grpc", "method"))
_LISTS = ("headers", "queryParams")
_TYPES = {"exact": "Exact", "prefix": "PathPrefix", "regex": "RegularExpression"}
_KINDS = {name: kind for kind, name in _TYPES.items()}
_HTTP_METHODS = ("GET", "HEAD", "POST", "PUT", "DELETE", "CONNECT", "OPTIONS", "TRACE", "PATCH")
_EVERY_PATH = Condition("prefix", "/")


def scopes_of(rule: Node) -> list[Scope]:
    return [_scope(match) for match in nodes(rule, "matches") or [{}]]


def _scope(match: Node) -> Scope:
    def condition(node: Any, value: Any, default: str = "exact") -> Condition:
        return Condition(_KINDS.get(str(dig(node, "type")), default), str(value))

    scope: Scope = {PATH: condition(match.get("path"), dig(match, "path", "value", default="/"), "prefix")}
    method = match.get("method")
    if isinstance(method, str):
        scope[_METHOD] = Condition("exact", method)
    scope |= {field: condition(method, value) for field in _GRPC_FIELDS if (value := dig(method, field[1]))}
    for entry in nodes(match, "headers"):
        scope["headers", str(entry.get("name")).lower()] = condition(entry, entry.get("value"))
    for entry in nodes(match, "queryParams"):
        scope["queryParams", str(entry.get("name"))] = condition(entry, entry.get("value"))
    return {field: each for field, each in scope.items() if (field, each) != (PATH, _EVERY_PATH)}


def outline(scope: Scope) -> Node:
    """The scope as plain JSON, with the headers under a key of their own."""
    tree: Node = {}
    for field, condition in scope.items():
        tree.setdefault(field[0], {})[field[-1]] = str(condition)
    return tree


def match_of(scope: Scope, *, grpc: bool) -> Node:
    match: Node = {} if grpc else {"path": {"type": "PathPrefix", "value": "/"}}
    for field, condition in scope.items():
        if field == PATH:
            match["path"] = {"type": _TYPES[condition.kind], "value": condition.value}
        elif field == _METHOD:
            match["method"] = condition.value
        elif field[0] in _LISTS:
            match.setdefault(field[0], []).append({"name": field[1], **_typed(condition)})
        else:
            match.setdefault("method", {"type": _TYPES[condition.kind]})[field[1]] = condition.value
    return match


def _typed(condition: Condition) -> Node:
    if condition.kind == "prefix":  # Anchored, because some gateways search and others match in full.
        literal = re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", condition.value)
        return {"type": _TYPES["regex"], "value": f"^{literal}.*"}
    return {"type": _TYPES[condition.kind], "value": condition.value}


def mirrored_scopes(match: Node, where: str, *, grpc: bool) -> list[Scope]:
    """The alternatives that one entry of a mirror step's `match` stands for."""
    asked = mirror_conditions(match, where)
    path, wanted = asked.pop(PATH, _EVERY_PATH), asked.pop(_METHOD, None)
    scope: Scope = {("headers", name.lower()): condition for (_, name), condition in asked.items()}
    if path != _EVERY_PATH:
        scope |= _grpc_call(path, where) if grpc else {PATH: path}
    if wanted is None:
        return [scope]
    methods = [each for name in _HTTP_METHODS if (each := both(wanted, Condition("exact", name), where))]
    if grpc:  # Every gRPC call is a POST.
        return [scope] if Condition("exact", "POST") in methods else []
    return [scope] if len(methods) == len(_HTTP_METHODS) else [scope | {_METHOD: each} for each in methods]


def _grpc_call(path: Condition, where: str) -> Scope:
    parts = path.value.strip("/").split("/")
    if (path.kind, len(parts)) not in (("prefix", 1), ("exact", 2)):
        raise RouteError(
            f"a GRPCRoute cannot match the path's {path}",
            where=where,
            hint="Use `prefix: /SERVICE/` or `exact: /SERVICE/METHOD`.",
        )
    return {field: Condition("exact", part) for field, part in zip(_GRPC_FIELDS, parts, strict=False)}


def intersection(one: Scope, other: Scope, where: str) -> Scope | None:
    """The requests that both match, or None where there are none."""
    shared = dict(one)
    for field, condition in other.items():
        combine = _both_paths if field == PATH else both
        if (narrowed := combine(one.get(field), condition, where)) is None:
            return None
        shared[field] = narrowed
    return shared


def _both_paths(one: Condition | None, other: Condition, where: str) -> Condition | None:
    """A path prefix counts in whole segments: `/api` covers `/api/v1`, but not `/apiary`."""
    if one is None or "regex" in (one.kind, other.kind) or one.kind == other.kind == "exact":
        return both(one, other, where)
    for wide, narrow in ((other, one), (one, other)):
        if wide.kind == "prefix" and f"{narrow.value}/".startswith(wide.value.rstrip("/") + "/"):
            return narrow
    return None


def rank(scope: Scope) -> tuple[int, ...]:
    """Of two matches that fit a request the higher rank wins, and only then the earlier rule."""
    path = scope.get(PATH, _EVERY_PATH)
    return (
        path.kind == "exact",
        len(path.value),
        *(len(scope[field].value) if field in scope else 0 for field in _GRPC_FIELDS),
        _METHOD in scope,
        *(sum(field[0] == name for field in scope) for name in _LISTS),
    )
