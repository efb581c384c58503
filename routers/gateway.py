"""Gateway API: weights in the rules of an HTTPRoute, GRPCRoute, TCPRoute or TLSRoute."""

import dataclasses
import re

from cede.config.errors import RouteError
from cede.config.manifest import Manifest, dig
from cede.config.traffic import HeaderRoute, MirrorRoute, Reading, Route, Routing, Traffic
from cede.routers import gateway_routes, gateway_rules
from cede.routers.gateway_matches import outline, scopes_of
from cede.routers.gateway_routes import GROUP, GatewaySettings
from cede.routers.lanes import Lane
from cede.routers.managed import ManagingRouter
from cede.routers.protocol import Feature
from cede.routers.trees import Node, nodes

MAX_RULES = 16
MAX_MATCHES = 128
MAX_MATCHES_IN_A_RULE = 64
_RULE_NAME = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")


class GatewayApi(ManagingRouter):
    settings = GatewaySettings
    section = "rules"
    orphans_first = False
    default_weight = 1
    max_weight = 1_000_000

    def routes(self, routing: Routing, settings: GatewaySettings) -> list[Route]:
        return list(gateway_routes.routes(routing, settings))

    def carries(self, route: Route, feature: Feature) -> bool:
        sees_requests = route.key.kind in ("HTTPRoute", "GRPCRoute")
        return sees_requests and (feature == "setMirrorRoute" or bool(route.options.get("headers")))

    def all_lanes(self, route: Route, manifest: Manifest) -> list[Lane]:
        return [
            Lane(
                "spec.rules",
                rule,
                [(_name(route, backend), backend) for backend in nodes(rule, "backendRefs")],
                name=str(rule.get("name") or ""),
                index=index,
                match=[outline(scope) for scope in scopes_of(rule)],
            )
            for index, rule in enumerate(nodes(manifest, "spec", "rules"))
        ]

    def lent(self, route: Route, lanes: list[Lane]) -> list[Lane]:
        # Argo Rollouts also writes the weight of a rule that lists stable alone; following it must not fight.
        return [lane for lane in lanes if lane.holds_pair(route) or lane.names == [route.stable]]

    def header_route(self, route: Route, parent: Lane, lanes: list[Lane], step: HeaderRoute) -> Node | None:
        return gateway_rules.header_rule(route, parent, lanes, step)

    def mirror_route(self, route: Route, parent: Lane, lanes: list[Lane], step: MirrorRoute) -> Node | None:
        return gateway_rules.mirror_rule(route, parent, lanes, step)

    def mirror_target(self, route: Route, lane: Lane, parent: Lane) -> str | None:
        filters = nodes(lane.node, "filters")
        target = dig(filters[-1], "requestMirror", "backendRef") if filters else None
        return _name(route, target) if isinstance(target, dict) else None

    def overlay(self, route: Route, manifest: Manifest, traffic: Traffic) -> Manifest:
        manifest = super().overlay(route, manifest, traffic)
        names = [step.name for step in traffic.header_routes] + [x.name for x in traffic.mirror_routes]
        if names:
            _require_valid(route, names, nodes(manifest, "spec", "rules"))
        return manifest

    def read(self, route: Route, manifest: Manifest) -> Reading:
        return dataclasses.replace(super().read(route, manifest), pending=_pending(route, manifest))

    def check(self, route: Route, manifest: Manifest) -> list[str]:
        warnings = super().check(route, manifest)
        if route.options.get("wantsLabel"):
            warnings.append(
                f"{route.key}: cede sets no in-progress label; the loan annotation marks a canary"
            )
        return warnings


def _name(route: Route, backend: Node) -> str:
    """Only a Service of the Rollout's namespace goes by its bare name."""
    name, namespace = str(backend.get("name")), backend.get("namespace") or route.key.namespace
    kind = backend.get("kind") or "Service"
    if backend.get("group") or kind != "Service":
        return f"{kind} {namespace}/{name}"
    return name if namespace == route.options["namespace"] else f"{namespace}/{name}"


def _require_valid(route: Route, names: list[str], rules: list[Node]) -> None:
    """What the API server would refuse in mid-canary."""
    where = f"{route.key}, spec.rules"
    for name in names:
        if not _RULE_NAME.fullmatch(name):
            hint = "Name the managed route with lower-case letters, digits and dashes."
            raise RouteError(f"{name!r} cannot be the name of a rule", where=where, hint=hint)
    matches = [len(scopes_of(rule)) for rule in rules]
    for what, count, limit in (
        ("rules", len(rules), MAX_RULES),
        ("matches", sum(matches), MAX_MATCHES),
        ("matches in one rule", max(matches, default=0), MAX_MATCHES_IN_A_RULE),
    ):
        if count > limit:
            raise RouteError(
                f"with its header and mirror routes it would have {count} {what}, and the limit is {limit}",
                where=where,
                hint=f"Move some rules to another {route.key.kind}.",
            )


def _pending(route: Route, manifest: Manifest) -> str:
    """Why some gateway does not serve this generation yet. Where no controller reports, nothing is."""
    generation = dig(manifest, "metadata", "generation", default=0)
    attached = [_parent(route, each) for each in nodes(manifest, "spec", "parentRefs")]
    for status in nodes(manifest, "status", "parents"):
        parent = _parent(route, status.get("parentRef"))
        if parent not in attached:  # Left behind by a gateway that the route has since moved away from.
            continue
        for condition in nodes(status, "conditions"):
            if condition.get("type") != "Accepted":
                continue
            if dig(condition, "observedGeneration", default=generation) < generation:
                return f"{parent[0]} has not yet accepted generation {generation}"
            if condition.get("status") != "True":
                why = ": ".join(str(condition[key]) for key in ("reason", "message") if condition.get(key))
                return f"{parent[0]} does not accept the route ({why or 'no reason given'})"
    return ""


def _parent(route: Route, reference: Node | None) -> tuple[str, str]:
    """Its name for messages, and its group. Controllers differ in whether they echo the section and port."""
    kind = dig(reference, "kind", default="Gateway")
    namespace = dig(reference, "namespace") or route.key.namespace
    return f"{kind} {namespace}/{dig(reference, 'name')}", dig(reference, "group", default=GROUP)
