"""Pins: the pod-template hash in a Service's selector or in a DestinationRule's subsets."""

from abc import ABC, abstractmethod

from cede.config.errors import RouteError
from cede.config.manifest import Manifest, ObjectKey, annotations, dig
from cede.config.names import HASH_LABEL, PINNED_BY_ANNOTATION
from cede.config.traffic import Leaves, Reading, Route, Routing, Traffic
from cede.routers.core.trees import Node, nodes, put

SERVICE = "service"
SUBSETS = "istio-subsets"
_ANNOTATION_FIELD = ("metadata", "annotations", PINNED_BY_ANNOTATION)


def service_routes(routing: Routing) -> list[Route]:
    roles = [(routing.stable_service, ""), ("", routing.canary_service)]
    roles += [(name, "") for name in routing.also_stable]
    return [
        Route(
            SERVICE,
            ObjectKey("", "Service", routing.namespace, stable or canary),
            "pin",
            stable,
            canary,
            fields=(("spec", "selector"), _ANNOTATION_FIELD),
            options={"rollout": routing.rollout},
        )
        for stable, canary in roles
        if stable or canary
    ]


def subset_route(routing: Routing, rule: ObjectKey, stable: str, canary: str) -> Route:
    fields = (("spec", "subsets"), _ANNOTATION_FIELD)
    return Route(SUBSETS, rule, "pin", stable, canary, fields, options={"rollout": routing.rollout})


class Pins(ABC):
    """Leaves: `pins`, the hash by Service or subset, and `pinnedBy`. `blank` notes maps that were empty."""

    field: str  # The map that takes the hash, in each holder.

    @abstractmethod
    def holders(self, route: Route, manifest: Manifest) -> dict[str, Node]:
        """The nodes that hold that map, by the name of their Service or subset."""

    @abstractmethod
    def check(self, route: Route, manifest: Manifest) -> list[str]: ...

    def claimant(self, route: Route, manifest: Manifest) -> str:
        """The Rollout that the annotation should name while this one has pins."""
        return str(route.options["rollout"])

    def overlay(self, route: Route, manifest: Manifest, traffic: Traffic) -> Manifest:
        hashes = {route.stable: traffic.stable_hash, route.canary: traffic.canary_hash}
        pins = {name: pin for name, pin in hashes.items() if name}
        pinned = any(pins.values())
        if pinned:
            self.check(route, manifest)
        claimant = self.claimant(route, manifest) if pinned else None
        return self.restore(route, manifest, {"pins": pins, "pinnedBy": claimant})

    def borrowed(self, route: Route, manifest: Manifest) -> Leaves:
        holders = self.holders(route, manifest)
        claimant = annotations(manifest).get(PINNED_BY_ANNOTATION)
        leaves: Leaves = {
            "pins": {name: dig(holder, self.field, HASH_LABEL) for name, holder in holders.items()},
            # Another Rollout's claim may be withdrawn meanwhile, and must not come back with our leaves.
            "pinnedBy": claimant if claimant == route.options["rollout"] else None,
        }
        maps = self._maps(route, manifest).items()
        blank = {name: node[field] for name, (node, field) in maps if field in node and not node[field]}
        return leaves | {"blank": blank} if blank else leaves

    def restore(self, route: Route, manifest: Manifest, leaves: Leaves) -> Manifest:
        maps = self._maps(route, manifest)
        present = [name for name, (node, field) in maps.items() if field in node]
        for name, holder in self.holders(route, manifest).items():
            if name in leaves.get("pins", {}):
                put(holder, self.field, HASH_LABEL, leaves["pins"][name])
        claimant = leaves.get("pinnedBy")
        # Another Rollout's claim is not ours to withdraw.
        if claimant or annotations(manifest).get(PINNED_BY_ANNOTATION) == route.options["rollout"]:
            put(manifest.setdefault("metadata", {}), "annotations", PINNED_BY_ANNOTATION, claimant)
        for name, blank in leaves.get("blank", {}).items():
            if name in present:
                node, field = maps[name]
                node.setdefault(field, blank)
        return manifest

    def read(self, route: Route, manifest: Manifest) -> Reading:
        pins = self.borrowed(route, manifest)["pins"]
        return Reading(stable_hash=pins.get(route.stable), canary_hash=pins.get(route.canary))

    def _maps(self, route: Route, manifest: Manifest) -> dict[str, tuple[Node, str]]:
        maps = {name: (holder, self.field) for name, holder in self.holders(route, manifest).items()}
        return maps | {".annotations": (dig(manifest, "metadata", default={}), "annotations")}


class ServicePins(Pins):
    field = "selector"

    def holders(self, route: Route, manifest: Manifest) -> dict[str, Node]:
        spec = manifest.get("spec")
        return {route.stable or route.canary: spec} if isinstance(spec, dict) else {}

    def check(self, route: Route, manifest: Manifest) -> list[str]:
        if not dig(manifest, "spec", "selector"):
            raise RouteError(
                "the Service has no selector, so it cannot be pointed at one revision",
                where=f"{route.key}, spec.selector",
                hint="Give it a selector that matches the Rollout's pods.",
            )
        return []


class SubsetPins(Pins):
    field = "labels"

    def holders(self, route: Route, manifest: Manifest) -> dict[str, Node]:
        subsets = nodes(manifest, "spec", "subsets")
        return {each["name"]: each for each in subsets if each.get("name") in (route.stable, route.canary)}

    def check(self, route: Route, manifest: Manifest) -> list[str]:
        names = [str(subset.get("name")) for subset in nodes(manifest, "spec", "subsets")]
        for name in (route.stable, route.canary):
            if names.count(name) != 1:
                raise RouteError(
                    f"there is {'more than one' if name in names else 'no'} subset {name!r}",
                    where=f"{route.key}, spec.subsets",
                    hint=f"List it once, or correct the Rollout. Subsets: {', '.join(names) or 'none'}.",
                )
        return []

    def claimant(self, route: Route, manifest: Manifest) -> str:
        # The annotation has room for one name. Where Rollouts share a rule, the first in the alphabet has it.
        ours = super().claimant(route, manifest)
        shared = any(
            dig(subset, "labels", HASH_LABEL) and subset.get("name") not in (route.stable, route.canary)
            for subset in nodes(manifest, "spec", "subsets")
        )
        return min(ours, annotations(manifest).get(PINNED_BY_ANNOTATION, ours)) if shared else ours
