"""OpenShift: weights between a Route's `to` and its `alternateBackends`."""

from cede.config.errors import RouteError
from cede.config.manifest import Manifest, ObjectKey, dig
from cede.config.traffic import Leaves, Reading, Route, Routing, Traffic
from cede.routers.core.lanes import Lane
from cede.routers.core.settings import Settings, place_of, service_pair
from cede.routers.core.trees import nodes
from cede.routers.core.weighted import WeightedRouter

KEY = "argoproj-labs/openshift"
MAX_ALTERNATES = 3
_ALTERNATES = "alternateBackends"


class OpenShiftSettings(Settings, frozen=True):
    routes: tuple[str, ...] = ()
    namespace: str = ""


class OpenShift(WeightedRouter):
    """Routes written for Argo Rollouts often leave the canary out. It is then listed while it has weight.

    Adds the leaf `unlisted`, true where the canary is left out.
    """

    settings = OpenShiftSettings
    default_weight = 100
    max_weight = 256

    def routes(self, routing: Routing, settings: OpenShiftSettings) -> list[Route]:
        stable, canary = service_pair(routing, KEY)
        routes = []
        for reference in settings.routes:
            namespace, _, name = reference.rpartition("/")
            if not name or "/" in namespace:
                hint = "Write NAME or NAMESPACE/NAME."
                raise RouteError(f"{reference!r} names no Route", where=place_of(routing, KEY), hint=hint)
            namespace = namespace or settings.namespace or routing.namespace
            key = ObjectKey("route.openshift.io", "Route", namespace, name)
            fields = (("spec", "to", "weight"), ("spec", _ALTERNATES))
            routes.append(Route(KEY, key, "split", stable, canary, fields))
        return routes

    def lanes(self, route: Route, manifest: Manifest) -> list[Lane]:
        primary = dig(manifest, "spec", "to")
        if not isinstance(primary, dict):
            return []
        backends = [
            (str(each.get("name")), each) for each in (primary, *nodes(manifest, "spec", _ALTERNATES))
        ]
        return [Lane("spec", manifest["spec"], backends)]

    def validate(self, route: Route, lanes: list[Lane]) -> None:
        super().validate(route, lanes)
        if len(lanes[0].backends) > 1 + MAX_ALTERNATES:
            raise RouteError(
                f"with {route.canary} there would be more than {MAX_ALTERNATES} alternate backends",
                where=f"{route.key}, spec.{_ALTERNATES}",
                hint="Remove one of the others.",
            )

    def overlay(self, route: Route, manifest: Manifest, traffic: Traffic) -> Manifest:
        if traffic.weight:
            self._list_canary(route, manifest)
        return super().overlay(route, manifest, traffic)

    def borrowed(self, route: Route, manifest: Manifest) -> Leaves:
        unlisted = self._list_canary(route, manifest)
        return super().borrowed(route, manifest) | ({"unlisted": True} if unlisted else {})

    def restore(self, route: Route, manifest: Manifest, leaves: Leaves) -> Manifest:
        if not leaves.get("splits"):
            return manifest
        self._list_canary(route, manifest)
        manifest = super().restore(route, manifest, leaves)
        alternates = nodes(manifest, "spec", _ALTERNATES)
        if leaves.get("unlisted") and alternates:
            manifest["spec"][_ALTERNATES] = [each for each in alternates if each.get("name") != route.canary]
            if not manifest["spec"][_ALTERNATES]:
                del manifest["spec"][_ALTERNATES]
        return manifest

    def read(self, route: Route, manifest: Manifest) -> Reading:
        self._list_canary(route, manifest)
        return super().read(route, manifest)

    def check(self, route: Route, manifest: Manifest) -> list[str]:
        self._list_canary(route, manifest)
        return super().check(route, manifest)

    def _list_canary(self, route: Route, manifest: Manifest) -> bool:
        """List the canary at weight 0 beside stable. Returns whether it was missing."""
        names = [name for lane in self.lanes(route, manifest) for name in lane.names]
        if route.canary in names or route.stable not in names:
            return False
        canary = {"kind": "Service", "name": route.canary, "weight": 0}
        manifest["spec"][_ALTERNATES] = [*nodes(manifest, "spec", _ALTERNATES), canary]
        return True
