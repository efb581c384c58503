"""Lays the rollouts' traffic state over Git's version of an object, so that one apply carries both."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from cede import routers
from cede.agent.cluster.errors import Forbidden
from cede.agent.lending.holding import is_resting, roots_of
from cede.agent.lending.loans import Loan, Loans, loans_of, with_loans
from cede.agent.planning.claims import Claim, Claims
from cede.config.errors import RouteError
from cede.config.manifest import Manifest, ObjectKey, annotations, clone, dig, uid
from cede.config.names import DRIVEN_KINDS, HASH_LABEL, PINNED_BY_ANNOTATION
from cede.config.traffic import Reading, Route, Routing, Split, Traffic
from cede.diffing.fieldsets import FieldPath, field_path
from cede.diffing.results import OpenLoan
from cede.routers.lanes import recognise
from cede.routers.pins import service_routes, subset_route
from cede.routers.registry import router_named
from cede.routers.trees import Node, nodes
from cede.routers.weighted import WeightedRouter

# Where a rollout manager's entry is stale even though no Rollout names the object any more.
ROUTE_FIELDS = {
    "VirtualService": ("http", "tls", "tcp"),
    "DestinationRule": ("subsets",),
    "Service": ("selector",),
    "TraefikService": ("weighted",),
    **dict.fromkeys(("HTTPRoute", "GRPCRoute", "TCPRoute", "TLSRoute"), ("rules",)),
}


@dataclass
class Composed:
    manifest: Manifest
    loans: list[OpenLoan] = field(default_factory=list)
    rollouts: set[str] = field(default_factory=set)  # All that have a say in it.
    resting_roots: set[FieldPath] = field(default_factory=set)  # Fields that no rollout manager should hold.


class Composer:
    """For one object."""

    def __init__(self, git: Manifest, live: Manifest | None, claims: Claims) -> None:
        self._git, self._live, self._all = git, live, claims
        self._claims = claims.on(git)
        self._loans = {key: loan for key, loan in loans_of(live).items() if self._stands(key, loan)}
        self._claims += self._unnamed_pins()

    def without_traffic(self, manifest: Manifest) -> Manifest:
        """With Git's values in all borrowed leaves, which are no business of ignore rules."""
        routes = [loan.route for loan in self._loans.values()] + [claim.route for claim in self._claims]
        for route in routes:
            manifest = routers.restore(route, manifest, routers.borrowed(route, self._git))
        return manifest

    def compose(self, manifest: Manifest) -> Composed:
        """`manifest` is Git's version with its ignored fields in place."""
        composed = Composed(self.without_traffic(manifest))
        loans: Loans = {key: self._apply_loan(composed, loan) for key, loan in self._loans.items()}
        busy = {root for loan in loans.values() for root in roots_of(loan.route)}
        for claim in self._claims:
            if uid(claim.live) not in loans:
                composed.rollouts.add(claim.rollout.name)
                (composed.resting_roots if self._apply_claim(composed, claim) else busy).update(
                    roots_of(claim.route)
                )
        if not self._claims and not loans:
            composed.resting_roots = {
                field_path("spec", name) for name in ROUTE_FIELDS.get(self._git["kind"], ())
            }
        composed.resting_roots -= busy
        if loans:
            composed.manifest = with_loans(composed.manifest, loans)
        return composed

    def _apply_loan(self, composed: Composed, loan: Loan) -> Loan:
        named = next((claim for claim in self._claims if claim.rollout == loan.borrower), None)
        route = msgspec.structs.replace(named.route, key=loan.route.key) if named else loan.route
        try:
            composed.manifest = routers.overlay(route, composed.manifest, loan.traffic)
        except RouteError:
            if self._all.still_steers(loan.borrower, self._git):
                raise
            # The commit takes the canary out of both the route and its Rollout.
            loan = msgspec.structs.replace(loan, traffic=Traffic())
        composed.rollouts.add(loan.borrower.name)
        if route.role != "pin":
            managed = tuple(
                [x.name for x in loan.traffic.header_routes] + [x.name for x in loan.traffic.mirror_routes]
            )
            percent = 100 * loan.traffic.weight / loan.traffic.scale
            composed.loans.append(
                OpenLoan(rollout=loan.rollout, since=loan.since, percent=percent, managed_routes=managed)
            )
        return msgspec.structs.replace(
            loan, route=route, resting=routers.borrowed(route, self._git), owners=()
        )

    def _apply_claim(self, composed: Composed, claim: Claim) -> bool:
        """Returns whether the rollout is at rest."""
        route, live = claim.route, self._live
        reading = routers.read(route, live) if live else Reading()
        # Another controller may move traffic before or after its status says so.
        moving = claim.in_flight or (claim.live is not None and not is_resting(reading) and claim.followed())
        if live and (moving or reading.stable_hash or reading.canary_hash):
            composed.manifest = self._with_live_traffic(route, composed.manifest, live)
            if moving and (is_experiments := _experiment_test(claim.live)):
                _keep_experiment(route, composed.manifest, clone(live), is_experiments)
            if not is_resting(reading):
                composed.loans.append(_followed_loan(claim, reading))
        elif route.role != "pin":
            composed.manifest = routers.overlay(route, composed.manifest, Traffic())
        return not moving

    def _with_live_traffic(self, route: Route, manifest: Manifest, live: Manifest) -> Manifest:
        carrying = routers.restore(route, manifest, routers.borrowed(route, live))
        had, has = (
            {_percent(split) for split in routers.read(route, each).splits} for each in (live, carrying)
        )
        if any(had) and not had & has:
            raise RouteError(
                "this edit would change the traffic of a rollout that another controller is running",
                where=route.key,
                hint="Keep the route's name and its two backends until the rollout ends.",
            )
        return carrying

    def _unnamed_pins(self) -> list[Claim]:
        """Pins that Git's Rollout no longer names are their rollout's to remove, once that is safe."""
        name = annotations(self._live).get(PINNED_BY_ANNOTATION)
        if not name or any(claim.rollout.name == name for claim in self._claims):
            return []
        key = ObjectKey.of(self._git)
        candidates = (ObjectKey(*kind, key.namespace, name) for kind in DRIVEN_KINDS)
        if (rollout := next(filter(self._exists, candidates), None)) is None:
            return []
        routing = Routing(key.namespace, name, stable_service=key.name)
        pinned = [
            s["name"] for s in dig(self._live, "spec", "subsets", default=[]) if dig(s, "labels", HASH_LABEL)
        ]
        routes = (
            service_routes(routing)
            if key.kind == "Service"
            else [subset_route(routing, key, s, s) for s in pinned]
        )
        return [Claim(rollout, route, None, lambda: False) for route in routes]

    def _stands(self, borrower: str, loan: Loan) -> bool:
        """Once another controller has the rollout, the live traffic counts, and not what cede last lent."""
        taken_over = any(uid(claim.live) == borrower and claim.followed() for claim in self._claims)
        return not taken_over and self._exists(loan.borrower, borrower)

    def _exists(self, rollout: ObjectKey, wanted_uid: str = "") -> bool:
        with suppress(Forbidden):
            return self._all.rollout(rollout, wanted_uid) is not None
        return True


def _experiment_test(rollout: Manifest | None) -> Callable[[str], bool] | None:
    """Tells the Services of a running experiment by name. Its weights reach the status after the route."""
    status = dig(rollout, "status", "canary")
    names = {dig(each, "serviceName") for each in nodes(status, "weights", "additional")}
    if running := dig(status, "currentExperiment"):
        for step in nodes(rollout, "spec", "strategy", "canary", "steps"):
            names |= {dig(each, "service", "name") for each in nodes(step, "experiment", "templates")}
    elif not names:
        return None
    return lambda name: bool(name) and (name in names or bool(running and name.startswith(f"{running}-")))


def _keep_experiment(
    route: Route, manifest: Manifest, live: Manifest, is_experiments: Callable[[str], bool]
) -> None:
    """Adds to `manifest` the backends and subsets that Argo Rollouts has added for an experiment."""

    def name(node: Node) -> str:
        return str(dig(node, "destination", "host") or node.get("name") or "")

    def keep(source: Node, target: Node, *fields: str) -> None:
        for each in fields:
            if present := [name(node) for node in nodes(target, each)]:
                added = [x for x in nodes(source, each) if is_experiments(name(x)) and name(x) not in present]
                target[each] += added

    if route.role == "pin":
        keep(live.get("spec", {}), manifest.get("spec", {}), "subsets")
    elif isinstance(router := router_named(route.router, route.key), WeightedRouter):
        had, has = (router.steered(route, router.lanes(route, each)) for each in (live, manifest))
        for index, lane in recognise([each.identity() for each in had], has).items():
            keep(had[index].node, lane.node, "route", "backendRefs")


def _percent(split: Split) -> float:
    stable, canary = split.weights.get(split.stable, 0), split.weights.get(split.canary, 0)
    return round(100 * canary / (stable + canary), 1) if canary else 0.0


def _followed_loan(claim: Claim, reading: Reading) -> OpenLoan:
    return OpenLoan(
        rollout=f"{claim.rollout.namespace}/{claim.rollout.name}",
        percent=max(map(_percent, reading.splits), default=0.0),
        managed_routes=reading.managed,
        followed=claim.followed(),
    )
