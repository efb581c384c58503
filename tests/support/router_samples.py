"""A small, valid setup for every router and kind of route. The Rollout is `shop`, the route `edge`."""

from collections.abc import Callable
from dataclasses import dataclass

import cede.routers as routers
from cede.config.rollouts.routing import routing_of
from cede.config.traffic import HeaderRoute, MirrorRoute

GATEWAY = "argoproj-labs/gatewayAPI"
OPENSHIFT = "argoproj-labs/openshift"
STABLE, CANARY = "shop-stable", "shop-canary"
AT_REST = ((STABLE, 100), (CANARY, 0))
MANAGED = [{"name": "testers"}, {"name": "shadow"}]
TESTERS = HeaderRoute("testers", ({"headerName": "X-Canary", "headerValue": {"exact": "yes"}},))
SHADOW = MirrorRoute("shadow", ({"method": {"exact": "POST"}},), 40)


def _object(api_version, kind, namespace, spec, name="edge"):
    metadata = {"name": name, "namespace": namespace, "labels": {"team": "shop"}}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}


def _weighted(entry, weight):
    return entry if weight is None else entry | {"weight": weight}


def destinations(backends=AT_REST):
    """A backend is `HOST` or `HOST/SUBSET`."""
    return [
        _weighted({"destination": dict(zip(("host", "subset"), name.split("/"), strict=False))}, weight)
        for name, weight in backends
    ]


def virtual_service(namespace="ns", name="edge", version="v1", **spec):
    spec = {"hosts": ["shop.example.test"], **spec}
    return _object(f"networking.istio.io/{version}", "VirtualService", namespace, spec, name)


def destination_rule(namespace="ns", host="shop", subsets=(STABLE, CANARY)):
    spec = {"host": host, "subsets": [{"name": name, "labels": {"app": "shop"}} for name in subsets]}
    return _object("networking.istio.io/v1", "DestinationRule", namespace, spec, "shop")


def backend_refs(backends=AT_REST):
    return [_weighted({"name": name, "port": 80}, weight) for name, weight in backends]


def rule(path, backends=AT_REST, **more):
    return {"matches": [{"path": {"value": path}}], "backendRefs": backend_refs(backends), **more}


def gateway_route(*rules, kind="HTTPRoute", namespace="ns", name="edge"):
    spec = {"parentRefs": [{"name": "gateway"}], "rules": list(rules)}
    if kind != "TCPRoute":
        spec["hostnames"] = ["shop.example.test"]
    return _object("gateway.networking.k8s.io/v1", kind, namespace, spec, name)


def openshift_route(namespace="ns", backends=AT_REST):
    primary, *alternates = [_weighted({"kind": "Service", "name": name}, weight) for name, weight in backends]
    spec = {"host": "shop.example.test", "to": primary}
    if alternates:
        spec["alternateBackends"] = alternates
    return _object("route.openshift.io/v1", "Route", namespace, spec)


def traefik_service(namespace="ns", backends=AT_REST):
    spec = {"weighted": {"services": backend_refs(backends), "sticky": {"cookie": {"name": "shop"}}}}
    return _object("traefik.io/v1alpha1", "TraefikService", namespace, spec)


def ingress(namespace="ns", backends=AT_REST):
    paths = [
        {
            "path": f"/{name}",
            "pathType": "Prefix",
            "backend": {"service": {"name": name, "port": {"number": 80}}},
        }
        for name, _ in backends
        if name != CANARY
    ]
    spec = {"ingressClassName": "nginx", "rules": [{"host": "shop.example.test", "http": {"paths": paths}}]}
    return _object("networking.k8s.io/v1", "Ingress", namespace, spec)


def _istio_http(namespace, backends, version="v1"):
    http = [
        {"name": "docs", "match": [{"uri": {"prefix": "/docs"}}], "route": destinations([("docs", None)])},
        {
            "name": "web",
            "match": [{"uri": {"prefix": "/shop"}}],
            "timeout": "5s",
            "route": destinations(backends),
        },
    ]
    return virtual_service(namespace, version=version, http=http)


def _istio_subsets(namespace, backends):
    return _istio_http(namespace, [(f"shop/{name}", weight) for name, weight in backends], "v1alpha3")


def _istio_ports(section, match):
    def build(namespace, backends):
        lanes = {section: [{"match": [match], "route": destinations(backends)}]}
        return virtual_service(namespace, version="v1beta1", **lanes)

    return build


def _http_route(namespace, backends):
    ours = rule("/shop", backends, timeouts={"request": "5s"})
    return gateway_route(rule("/docs", [("docs", None)]), ours, namespace=namespace)


def _bare_route(kind):
    def build(namespace, backends):
        return gateway_route({"backendRefs": backend_refs(backends)}, kind=kind, namespace=namespace)

    return build


@dataclass(frozen=True)
class Sample:
    routing: dict  # Under the Rollout's `trafficRouting`.
    build: Callable | None  # From a namespace and (backend, weight) pairs, the route or else its source.
    steps: bool = False  # It takes header and mirror steps.
    generated: bool = False

    @property
    def traffic_routing(self):
        return self.routing | ({"managedRoutes": MANAGED} if self.steps else {})

    def manifest(self, backends=AT_REST, namespace="ns"):
        return self.build(namespace, backends) if self.build else {}

    def objects(self, namespace, backends=AT_REST):
        """All that belongs in Git beside the Rollout and its Services."""
        rules = [destination_rule(namespace)] if "destinationRule" in self.routing.get("istio", {}) else []
        return [self.manifest(backends, namespace), *rules] if self.build else []

    def route(self, namespace="ns"):
        return steering(self.traffic_routing, namespace)


def gateway(**settings):
    return {"plugins": {GATEWAY: settings}}


def istio(**service):
    return {"istio": {"virtualService": {"name": "edge", **service}}}


def with_subsets(routing):
    names = {"name": "shop", "stableSubsetName": STABLE, "canarySubsetName": CANARY}
    return {"istio": routing["istio"] | {"destinationRule": names}}


SAMPLES = {
    "istio hosts": Sample(istio(routes=["web"]), _istio_http, steps=True),
    "istio subsets": Sample(with_subsets(istio(routes=["web"])), _istio_subsets, steps=True),
    "istio tls": Sample(
        istio(tlsRoutes=[{"port": 443, "sniHosts": ["shop.example.test"]}]),
        _istio_ports("tls", {"port": 443, "sniHosts": ["shop.example.test"]}),
    ),
    "istio tcp": Sample(istio(tcpRoutes=[{"port": 5432}]), _istio_ports("tcp", {"port": 5432})),
    "HTTPRoute": Sample(gateway(httpRoute="edge"), _http_route, steps=True),
    "GRPCRoute": Sample(gateway(grpcRoute="edge"), _bare_route("GRPCRoute"), steps=True),
    "TCPRoute": Sample(gateway(tcpRoutes=[{"name": "edge"}]), _bare_route("TCPRoute")),
    "TLSRoute": Sample(gateway(tlsRouteSelector={"matchLabels": {"team": "shop"}}), _bare_route("TLSRoute")),
    "openshift": Sample({"plugins": {OPENSHIFT: {"routes": ["edge"]}}}, openshift_route),
    "traefik": Sample({"traefik": {"weightedTraefikServiceName": "edge"}}, traefik_service),
    "smi": Sample({"smi": {}}, None, generated=True),
    "nginx": Sample({"nginx": {"stableIngress": "edge"}}, ingress, generated=True),
}
BORROWING = {name: sample for name, sample in SAMPLES.items() if not sample.generated}


def routes_of(traffic_routing, namespace="ns", name="shop", services=True):
    canary = {"trafficRouting": traffic_routing}
    if services:
        canary |= {"stableService": f"{name}-stable", "canaryService": f"{name}-canary"}
    rollout = {"metadata": {"name": name, "namespace": namespace}, "spec": {"strategy": {"canary": canary}}}
    return routers.routes_for(routing_of(rollout))


def steering(traffic_routing, namespace="ns", name="shop"):
    """The one Route that carries these settings' weights."""
    (route,) = (each for each in routes_of(traffic_routing, namespace, name) if each.role != "pin")
    return route


def weights(route, manifest):
    """Of the object's one steered route, in the order listed."""
    (split,) = routers.read(route, manifest).splits
    return tuple(split.weights.values())
