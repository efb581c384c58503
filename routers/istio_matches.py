"""Derives Istio's header and mirror routes from a weighted route, keeping its scope and its options."""

from cede.config.manifest import clone, dig
from cede.config.traffic import HeaderRoute, MirrorRoute, Route
from cede.routers.conditions import Condition, both, header_conditions, required, rewrite_conflict
from cede.routers.lanes import Lane
from cede.routers.trees import Node, nodes

# Conditions that must all hold, by field; a header's field is ("headers", its name).
_Wanted = dict[tuple[str, ...], Condition]


def header_route(route: Route, parent: Lane, step: HeaderRoute) -> Node | None:
    """Any one of the step's headers sends a request to the canary."""
    where = parent.place(route)
    wanted: list[_Wanted] = [{("headers", name): value} for name, value in header_conditions(step, where)]
    body = _narrowed(parent, wanted, where)
    canary = clone(parent.backend(route.canary) or {})
    return body and body | {"route": [canary | {"weight": 100}]}


def mirror_route(route: Route, parent: Lane, step: MirrorRoute) -> Node | None:
    where = parent.place(route)
    body = _narrowed(parent, [_mirror_conditions(match, where) for match in step.match], where)
    if body is None:
        return None
    canary = clone(dig(parent.backend(route.canary), "destination"))
    percentage = {"value": step.percentage}
    # Istio takes `mirror` or `mirrors`, never both, so a mirror from Git moves into the list.
    if "mirror" in body:
        share = body.pop("mirrorPercentage", {"value": body.pop("mirrorPercent", 100)})
        body["mirrors"] = [{"destination": body.pop("mirror"), "percentage": share}]
    if body.get("mirrors"):
        return body | {"mirrors": [*body["mirrors"], {"destination": canary, "percentage": percentage}]}
    return body | {"mirror": canary, "mirrorPercentage": percentage}


def _mirror_conditions(match: Node, where: str) -> _Wanted:
    given = {("method",): match.get("method"), ("uri",): match.get("path")}
    headers = {("headers", name): value for name, value in (match.get("headers") or {}).items()}
    return {field: required(value, where) for field, value in (*given.items(), *headers.items()) if value}


def _narrowed(parent: Lane, alternatives: list[_Wanted], where: str) -> Node | None:
    matches = []
    for scope in nodes(parent.node, "match") or [{}]:
        for wanted in alternatives:
            match = _combined(scope, wanted, where)
            if match is None or match in matches:
                continue
            rewrites = dig(parent.node, "rewrite", "uri") is not None
            replaces_prefix = dig(scope, "uri", "prefix") is not None or "uri" not in scope
            if rewrites and replaces_prefix and match.get("uri") != scope.get("uri"):
                raise rewrite_conflict(where)
            matches.append(match)
    if not matches:
        return None
    body = clone(parent.node) | {"match": matches}
    if {} in matches:  # Istio refuses an empty match; having none says the same.
        del body["match"]
    return body


def _combined(scope: Node, wanted: _Wanted, where: str) -> Node | None:
    match = clone(scope)
    for field, condition in wanted.items():
        holder, key = match, field[-1].lower()
        if field[0] == "headers":
            holder = match["headers"] = match.get("headers") or {}
            key = next((name for name in holder if name.lower() == key), key)
        present = Condition.of(holder.get(key))
        if field == ("uri",) and present == Condition("prefix", "/"):
            present = None
        narrowed = both(present, condition, where)
        if narrowed is None:
            return None
        holder[key] = {narrowed.kind: narrowed.value}
    return match
