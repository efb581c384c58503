"""Traefik: weights in a weighted TraefikService."""

from cede.config.manifest import Manifest, ObjectKey, dig
from cede.config.traffic import Route, Routing
from cede.routers.lanes import Lane
from cede.routers.settings import Name, Settings, service_pair
from cede.routers.trees import Node, nodes
from cede.routers.weighted import WeightedRouter

KEY = "traefik"
_SERVICES = ("spec", "weighted", "services")


class TraefikSettings(Settings, frozen=True):
    weighted_traefik_service_name: Name


class Traefik(WeightedRouter):
    settings = TraefikSettings
    default_weight = 1

    def routes(self, routing: Routing, settings: TraefikSettings) -> list[Route]:
        key = ObjectKey(
            "traefik.io", "TraefikService", routing.namespace, settings.weighted_traefik_service_name
        )
        return [Route(KEY, key, "split", *service_pair(routing, KEY), fields=(_SERVICES,))]

    def lanes(self, route: Route, manifest: Manifest) -> list[Lane]:
        backends = [(_name(route, each), each) for each in nodes(manifest, *_SERVICES)]
        return [Lane(".".join(_SERVICES), dig(manifest, "spec", "weighted"), backends)] if backends else []


def _name(route: Route, backend: Node) -> str:
    """Only a Service of the Rollout's namespace goes by its bare name."""
    name, namespace = str(backend.get("name")), backend.get("namespace") or route.key.namespace
    kind = backend.get("kind") or "Service"
    return name if (kind, namespace) == ("Service", route.key.namespace) else f"{kind} {namespace}/{name}"
