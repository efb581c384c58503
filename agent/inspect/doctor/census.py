"""Reads the route objects, and the rollouts that steer through each."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from cede import routers
from cede.agent.kube.client import Cluster
from cede.agent.kube.clock import parse_timestamp
from cede.agent.kube.errors import Forbidden
from cede.agent.loans.annotation import ROUTE_KINDS, loans_of
from cede.agent.plan.traffic.unfollowed import lacking_router, may_be_unknown_route
from cede.agent.rollout.kinds.registry import front_end_of
from cede.config.errors import CedeError, ConfigError
from cede.config.manifest import Manifest, ObjectKey, dig, uid
from cede.config.names import DRIVEN_KINDS
from cede.config.rollouts.model import Spec
from cede.config.rollouts.routing import routing_of
from cede.config.traffic import Route
from cede.diffing.ownership import entries


@dataclass(frozen=True)
class Steering:
    rollout: ObjectKey
    route: Route
    live: Manifest | None  # The rollout. None where only its loan is left.
    moving: bool
    lent: bool = False  # It holds a loan of cede's.


@dataclass(frozen=True)
class Patient:
    live: Manifest
    steerings: tuple[Steering, ...]
    suspect: bool = False  # It may be the route of a moving rollout whose router cede lacks.

    @property
    def key(self) -> ObjectKey:
        return ObjectKey.of(self.live)

    @property
    def moving(self) -> bool:
        return self.suspect or any(each.moving for each in self.steerings)


class Census:
    """Routes are read before rollouts, so any rollout that has written to a route is known to have begun."""

    def __init__(self, cluster: Cluster, namespace: str, now: float, only: ObjectKey | None = None) -> None:
        self._cluster, self._namespace, self._now = cluster, namespace, now
        self.warnings: list[str] = []
        self.sees_all_rollouts = True
        found = filter(None, [cluster.get(only)]) if only else self._list_routes()
        self._objects = {ObjectKey.of(each): each for each in found}
        self._rollouts = {uid(each): each for kind in DRIVEN_KINDS for each in self._list_rollouts(kind)}
        self._named: dict[ObjectKey, list[Steering]] = defaultdict(list)
        self._unreadable: set[ObjectKey] = set()
        for rollout in self._rollouts.values():
            key, moving = ObjectKey.of(rollout), is_moving(rollout, now)
            if moving and (router := lacking_router(rollout)):
                self._unreadable.add(key)
                what = f"{key} is moving through {router!r}, which cede does not support"
                self.warnings.append(f"the routes in {key.namespace} were not examined: {what}")
            for route in self._routes_of(rollout):
                self._named[route.key].append(Steering(key, route, rollout, moving))
        self.patients = [patient for live in self._objects.values() if (patient := self._patient(live))]

    def _list_routes(self) -> Iterable[Manifest]:
        found: list[Manifest] = []
        refusals = []
        for group, kind in ROUTE_KINDS:
            try:
                found += self._cluster.list(group, kind, self._namespace)
            except Forbidden as error:
                refusals.append(error)
                self.warnings.append(f"no {kind} was examined: {error.what}")
        if refusals and not found:
            raise refusals[0]
        return found

    def _list_rollouts(self, kind: tuple[str, str]) -> Iterable[Manifest]:
        """A route may be named from any namespace."""
        try:
            return self._cluster.list(*kind)
        except Forbidden:
            if not self._namespace:
                raise
        self.sees_all_rollouts = False
        return self._cluster.list(*kind, self._namespace)

    def _routes_of(self, rollout: Manifest) -> tuple[Route, ...]:
        routes = routers.routes_for(routing_of(rollout), strict=False)
        if self._namespace and all(route.role == "pin" for route in routes):
            return routes
        with suppress(CedeError):
            return routers.bind(routes, lambda key: self._objects.get(key) or self._cluster.get(key))
        return routes

    def _patient(self, live: Manifest) -> Patient | None:
        key = ObjectKey.of(live)
        try:
            loans = loans_of(live)
        except ConfigError as error:
            self.warnings.append(f"{key} was not examined: {error.what}")
            return None
        steerings = []
        for borrower, loan in loans.items():
            rollout = self._rollouts.get(borrower)
            unseen = not self.sees_all_rollouts and loan.borrower.namespace != self._namespace
            # An open loan is its rollout's to end.
            steerings.append(
                Steering(loan.borrower, loan.route, rollout, rollout is not None or unseen, True)
            )
        candidates = self._named.get(key, []) + self._named.get(key._replace(name=""), [])
        steerings += [each for each in candidates if routers.selects(each.route, live)]
        return Patient(live, tuple(steerings), any(may_be_unknown_route(key, x) for x in self._unreadable))


def is_moving(rollout: Manifest, now: float) -> bool:
    """In flight, about to start, or still taking its traffic back."""
    if front_end_of(rollout).is_in_flight(rollout):
        return True
    seen = str(dig(rollout, "status", "observedGeneration", default=""))
    if seen.isdecimal() and int(seen) < rollout["metadata"]["generation"]:
        return True
    if not dig(rollout, "status", "canary", "weights", "canary", "weight"):
        return False
    # A weight that its controller has been silent about for this long is stuck, and no longer on its way.
    written = [parse_timestamp(each["time"]) for each in entries(rollout) if each.get("time")]
    patience = dig(rollout, "spec", "progressDeadlineSeconds", default=Spec.progress_deadline)
    return bool(now < max(written, default=now) + patience)
