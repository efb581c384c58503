"""ingress-nginx: a canary Ingress of the rollout's own beside each stable Ingress, which is only read."""

import msgspec

from cede.config.errors import RouteError
from cede.config.manifest import Manifest, ObjectKey, annotations, dig
from cede.config.traffic import Reading, Route, Routing, Split, Traffic
from cede.routers.core.generating import GeneratingRouter, weights_of
from cede.routers.core.settings import Name, Settings, service_pair
from cede.routers.core.trees import Node, nodes
from cede.routers.core.weights import LONE_TOTAL

KEY = "nginx"
_DEFAULT_PREFIX = "nginx.ingress.kubernetes.io"
_CLASS_ANNOTATION = "kubernetes.io/ingress.class"
_SUFFIX = "-canary"
_MAX_NAME = 253


class NginxSettings(Settings, frozen=True):
    stable_ingress: str = ""
    stable_ingresses: tuple[Name, ...] = ()
    annotation_prefix: str = ""
    additional_ingress_annotations: dict[str, str] = msgspec.field(default_factory=dict)
    canary_ingress_annotations: dict[str, str] = msgspec.field(default_factory=dict)


class Nginx(GeneratingRouter):
    settings = NginxSettings

    def routes(self, routing: Routing, settings: NginxSettings) -> list[Route]:
        stable, canary = service_pair(routing, KEY)
        prefix = settings.annotation_prefix or _DEFAULT_PREFIX
        extra = {
            name if name.startswith(f"{prefix}/") else f"{prefix}/{name}": value
            for name, value in settings.additional_ingress_annotations.items()
        } | settings.canary_ingress_annotations
        options = {"prefix": prefix, "annotations": extra, "scale": routing.scale}
        routes = []
        for name in filter(None, (settings.stable_ingress, *settings.stable_ingresses)):
            source = ObjectKey("networking.k8s.io", "Ingress", routing.namespace, name)
            key = source._replace(name=f"{routing.rollout}-{name}"[: _MAX_NAME - len(_SUFFIX)] + _SUFFIX)
            routes.append(Route(KEY, key, "generated", stable, canary, source=source, options=options))
        return routes

    def overlay(self, route: Route, manifest: Manifest, traffic: Traffic) -> Manifest:
        stable, canary = weights_of(route, traffic)
        prefix = route.options["prefix"]
        marks = {name: value for name, value in annotations(manifest).items() if name == _CLASS_ANNOTATION}
        marks |= route.options["annotations"]
        marks |= {f"{prefix}/canary": "true", f"{prefix}/canary-weight": str(canary)}
        total = f"{prefix}/canary-weight-total"
        if stable + canary != LONE_TOTAL or total in marks:
            marks[total] = str(stable + canary)
        return {
            "apiVersion": "networking.k8s.io/v1",
            "kind": route.key.kind,
            "metadata": {"name": route.key.name, "namespace": route.key.namespace, "annotations": marks},
            "spec": _canary_spec(route, manifest),
        }

    def read(self, route: Route, manifest: Manifest) -> Reading:
        def number(name: str, default: int) -> int:
            text = str(annotations(manifest).get(f"{route.options['prefix']}/{name}"))
            return int(text) if text.isdecimal() else default

        total = max(number("canary-weight-total", LONE_TOTAL), LONE_TOTAL)
        canary = min(number("canary-weight", 0), total)
        weights = {route.stable: total - canary, route.canary: canary}
        return Reading((Split("canary-weight", weights, route.stable, route.canary),))


def _canary_spec(route: Route, stable: Manifest) -> Node:
    """Only the paths that lead to the stable Service, so that other Services get no canary of themselves."""
    spec = {name: value for name in ("ingressClassName", "tls") if (value := dig(stable, "spec", name))}
    if fallback := _redirected(route, dig(stable, "spec", "defaultBackend")):
        spec["defaultBackend"] = fallback
    for rule in nodes(stable, "spec", "rules"):
        paths = [
            path | {"backend": backend}
            for path in nodes(rule, "http", "paths")
            if (backend := _redirected(route, path.get("backend")))
        ]
        if paths:
            spec.setdefault("rules", []).append(rule | {"http": {"paths": paths}})
    if "rules" not in spec and not fallback:
        raise RouteError(
            f"no path leads to the stable Service {route.stable}",
            where=route.source,
            hint="Point the Ingress at it, or correct the Rollout's stableIngress.",
        )
    return spec


def _redirected(route: Route, backend: Node | None) -> Node | None:
    if backend is None or dig(backend, "service", "name") != route.stable:
        return None
    return backend | {"service": backend["service"] | {"name": route.canary}}
