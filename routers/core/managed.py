"""Header and mirror routes: each is derived from a weighted route, and stands just before it.

There it sees only the requests that its parent would have seen, whatever else the object routes.
"""

import dataclasses
import re
from abc import abstractmethod

from cede.config.errors import RouteError
from cede.config.manifest import Manifest, clone, dig
from cede.config.traffic import HeaderRoute, Leaves, MirrorRoute, Reading, Route, Traffic
from cede.routers.core.lanes import Lane, recognise
from cede.routers.core.protocol import Feature
from cede.routers.core.trees import Node, find, nodes
from cede.routers.core.weighted import WeightedRouter

_TWO_PAIRS = 4


class ManagingRouter(WeightedRouter):
    """Adds the leaf `managed`: each route's `body`, and which of the `splits` it stands `before`."""

    features: tuple[Feature, ...] = ("setHeaderRoute", "setMirrorRoute")
    section: str  # The list under `spec` that takes managed routes.
    orphans_first: bool  # Where Argo Rollouts keeps its managed routes, which have no parent.

    @abstractmethod
    def all_lanes(self, route: Route, manifest: Manifest) -> list[Lane]:
        """Every list of backends in the object, managed routes included."""

    @abstractmethod
    def header_route(self, route: Route, parent: Lane, lanes: list[Lane], step: HeaderRoute) -> Node | None:
        """The derived route, or None where the step matches nothing that `parent`, one of `lanes`, gets."""

    @abstractmethod
    def mirror_route(self, route: Route, parent: Lane, lanes: list[Lane], step: MirrorRoute) -> Node | None:
        """Likewise for a mirror."""

    @abstractmethod
    def mirror_target(self, route: Route, lane: Lane, parent: Lane) -> str | None:
        """The backend of `parent` that `lane` mirrors to, if any."""

    def lanes(self, route: Route, manifest: Manifest) -> list[Lane]:
        lanes = [x for x in self.all_lanes(route, manifest) if not self._is_managed(route, x)]
        guests = []
        for lane in lanes:
            for guest, _ in self._guests(route, lanes, lane):
                guests.append(guest)
                if guest.names == lane.names:
                    lane.copies.append(guest)
        return [lane for lane in lanes if lane not in guests]

    def overlay(self, route: Route, manifest: Manifest, traffic: Traffic) -> Manifest:
        manifest = super().overlay(route, manifest, traffic)
        steps = _in_order(route, traffic)
        self._remove(route, manifest, [step.name for step in steps])
        lanes = self.lanes(route, manifest)
        parents = [lane for lane in self.steered(route, lanes) if self._can_parent(lane)]
        found = {owner_of(route, body) for body in traffic.found_routes}
        for step in (each for each in steps if parents and each.name not in found):
            bodies = [(x, body) for x in parents if (body := self._derive(route, x, lanes, step))]
            if not bodies:
                raise RouteError(
                    f"the step for {step.name!r} matches no request that the rollout's routes match",
                    where=f"{route.key}, spec.{self.section}",
                    hint="Widen the step's match.",
                )
            for number, (parent, body) in enumerate(bodies):
                body["name"] = f"{step.name}-{number}" if number else step.name
                if number and body["name"] in route.managed:
                    raise self._collision(route, body["name"])
                self._insert(route, manifest, body, parent)
        if parents and found:
            self._keep_found(route, manifest, clone(list(traffic.found_routes)), parents[0])
        return manifest

    def borrowed(self, route: Route, manifest: Manifest) -> Leaves:
        leaves = super().borrowed(route, manifest)
        lanes = self.lanes(route, manifest)
        lent, steered = self.lent(route, lanes), self.steered(route, lanes)
        managed: list[Node] = []
        before = None
        for node in reversed(nodes(manifest, "spec", self.section)):
            if owner_of(route, node):
                managed.insert(0, {"before": before, "body": node})
            elif lane := next((lane for lane in lanes if lane.node is node), None):
                before = lent.index(lane) if lane in steered else None
        return leaves | {"managed": managed} if managed else leaves

    def restore(self, route: Route, manifest: Manifest, leaves: Leaves) -> Manifest:
        self._remove(route, manifest, list(route.managed))
        manifest = super().restore(route, manifest, leaves)
        rules = dig(manifest, "spec", self.section)
        if not isinstance(rules, list):
            return manifest
        parents = recognise(leaves.get("splits", []), self.lent(route, self.lanes(route, manifest)))
        orphans = []
        for leaf in leaves.get("managed", []):
            if parent := parents.get(leaf["before"]):
                self._insert(route, manifest, leaf["body"], parent)
            else:
                orphans.append(leaf["body"])
        self._add_orphans(rules, orphans)
        return manifest

    def cleared(self, route: Route, manifest: Manifest) -> Manifest:
        # A route of the owner's that merely has a managed name stays, for `check` to report.
        for lane in self.all_lanes(route, manifest):
            serves_canary = (
                lane.names == [route.canary] or self.mirror_target(route, lane, lane) == route.canary
            )
            if serves_canary and self._is_managed(route, lane):
                rules = manifest["spec"][self.section]
                del rules[find(rules, lane.node)]
        return manifest

    def read(self, route: Route, manifest: Manifest) -> Reading:
        present = {owner_of(route, node) for node in nodes(manifest, "spec", self.section)}
        managed = tuple(name for name in route.managed if name in present)
        return dataclasses.replace(super().read(route, manifest), managed=managed)

    def check(self, route: Route, manifest: Manifest) -> list[str]:
        for node in nodes(manifest, "spec", self.section):
            if owner_of(route, node):
                raise self._collision(route, node["name"])
        return super().check(route, manifest)

    def _add_orphans(self, rules: list[Node], orphans: list[Node]) -> None:
        rules[:] = [*orphans, *rules] if self.orphans_first else [*rules, *orphans]

    def _keep_found(self, route: Route, manifest: Manifest, bodies: list[Node], parent: Lane) -> None:
        """A mirror route serves requests too, so it takes each step's weights."""
        self._add_orphans(manifest["spec"][self.section], bodies)
        for lane in self.all_lanes(route, manifest):
            if lane.node in bodies and lane.holds_pair(route):
                for name in (route.stable, route.canary):
                    lane.set_weight(name, dig(parent.backend(name), "weight"))

    def _collision(self, route: Route, name: str) -> RouteError:
        return RouteError(
            f"the name {name!r} is taken, but the Rollout's managedRoutes also claims it",
            where=f"{route.key}, spec.{self.section}",
            hint="Rename one of them. A managed route NAME also reserves NAME-1, NAME-2 and so on.",
        )

    def _can_parent(self, lane: Lane) -> bool:
        return lane.section == f"spec.{self.section}"

    def _is_managed(self, route: Route, lane: Lane) -> bool:
        return self._can_parent(lane) and owner_of(route, lane.node) is not None

    def _derive(
        self, route: Route, parent: Lane, lanes: list[Lane], step: HeaderRoute | MirrorRoute
    ) -> Node | None:
        if isinstance(step, HeaderRoute):
            return self.header_route(route, parent, lanes, step)
        return self.mirror_route(route, parent, lanes, step)

    def _remove(self, route: Route, manifest: Manifest, names: list[str]) -> None:
        rules = dig(manifest, "spec", self.section)
        if isinstance(rules, list):
            rules[:] = [rule for rule in rules if owner_of(route, rule) not in names]

    def _insert(self, route: Route, manifest: Manifest, body: Node, parent: Lane) -> None:
        """Rollouts that share a parent line up in the order in which it lists their canaries."""
        lanes = [x for x in self.all_lanes(route, manifest) if not self._is_managed(route, x)]
        anchor = parent.node
        for guest, target in self._guests(route, lanes, next(x for x in lanes if x.node is parent.node)):
            if parent.names.index(target) > parent.names.index(route.canary):
                anchor = guest.node
        rules = manifest["spec"][self.section]
        rules.insert(find(rules, anchor), body)

    def _guests(self, route: Route, lanes: list[Lane], parent: Lane) -> list[tuple[Lane, str]]:
        """The managed routes of another rollout on this same lane, nearest first, with its canary.

        Their names are unknown here, so they are told by their shape, and only where two pairs fit.
        """
        guests: list[tuple[Lane, str]] = []
        if len(parent.names) < _TWO_PAIRS or not parent.holds_pair(route) or not self._can_parent(parent):
            return guests
        for lane in reversed(lanes[: lanes.index(parent)]):
            target = self.mirror_target(route, lane, parent) if lane.names == parent.names else None
            if len(lane.names) == 1 and self._narrows_by_header(lane, parent):
                target = lane.names[0]
            if not lane.name or target not in parent.names or target in (None, route.stable, route.canary):
                break
            guests.append((lane, str(target)))
        return guests

    @staticmethod
    def _narrows_by_header(lane: Lane, parent: Lane) -> bool:
        def without_headers(match: Node) -> Node:
            return {key: value for key, value in match.items() if key != "headers"}

        scopes = [without_headers(match) for match in parent.match or [{}]]
        return bool(lane.match) and all(x.get("headers") and without_headers(x) in scopes for x in lane.match)


def owner_of(route: Route, node: Node) -> str | None:
    """The entry of `managedRoutes` that this route stands for: NAME also covers NAME-1, NAME-2..."""
    name = str(dig(node, "name", default=""))
    return next((each for each in (name, re.sub(r"-[1-9]\d*$", "", name)) if each in route.managed), None)


def _in_order(route: Route, traffic: Traffic) -> list[HeaderRoute | MirrorRoute]:
    steps: list[HeaderRoute | MirrorRoute] = [*traffic.header_routes, *traffic.mirror_routes]
    for step in steps:
        if step.name not in route.managed:
            raise RouteError(
                f"the canary has the route {step.name!r}, which the Rollout's managedRoutes does not list",
                where=route.key,
                hint="Keep it listed until its step is gone from the cluster, or the canary has ended.",
            )
    by_name = {step.name: step for step in steps if step.match}
    return [by_name[name] for name in route.managed if name in by_name]
