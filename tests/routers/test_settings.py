"""From a Rollout's `trafficRouting` to Routes."""

import pytest

import cede.routers as routers
from cede.config.errors import CedeError
from cede.config.rollouts.routing import routing_of
from cede.config.traffic import Routing
from tests.support.router_samples import OPENSHIFT, SAMPLES, gateway, istio, routes_of

REFUSED = {
    "an unknown router": ({"istoi": {}}, "the router 'istoi' is not supported"),
    "a router that cede lacks": ({"alb": {"ingress": "a"}}, "the router 'alb' is not supported"),
    "an unknown plugin": ({"plugins": {"acme/mesh": {}}}, r"plugins\[acme/mesh\]: the router 'acme/mesh'"),
    "a misspelt setting": (istio(route=["web"]), "unknown setting virtualService.route"),
    "a setting of the wrong type": (gateway(httpRoutes="edge"), "Expected `array`"),
    "an empty name": (istio(name=""), "length >= 1"),
    "an unknown operator": (
        gateway(httpRouteSelector={"matchExpressions": [{"key": "a", "operator": "Is"}]}),
        "'Is'",
    ),
    "no route": (gateway(), "no route is named"),
    "no Ingress": ({"nginx": {}}, "no route is named"),
    "no TraefikService": ({"traefik": {}}, "weightedTraefikServiceName"),
    "a malformed reference": ({"plugins": {OPENSHIFT: {"routes": ["a/b/c"]}}}, "names no Route"),
}


@pytest.mark.parametrize(("routing", "message"), REFUSED.values(), ids=list(REFUSED))
def test_bad_settings_are_refused_with_their_place(routing, message):
    with pytest.raises(CedeError, match=message) as refusal:
        routes_of(routing)
    assert refusal.value.where.startswith("Rollout ns/shop, trafficRouting.")


@pytest.mark.parametrize("name", [name for name in SAMPLES if name != "istio subsets"])
def test_a_router_needs_both_services(name):
    with pytest.raises(CedeError, match="needs two Services"):
        routes_of(SAMPLES[name].routing, services=False)


def test_several_routers_add_up_and_pins_come_first():
    routes = routes_of(
        SAMPLES["istio subsets"].routing | SAMPLES["nginx"].routing | SAMPLES["HTTPRoute"].routing
    )
    assert [(route.role, route.key.kind) for route in routes] == [
        ("pin", "Service"),
        ("pin", "Service"),
        ("pin", "DestinationRule"),
        ("split", "HTTPRoute"),
        ("split", "VirtualService"),
        ("generated", "Ingress"),
    ]


def test_following_passes_over_routers_that_cede_lacks():
    routing = Routing("ns", "shop", "a", "b", {"alb": {}, **istio(future=True)})
    kinds = [route.key.kind for route in routers.routes_for(routing, strict=False)]
    assert kinds == ["Service", "Service", "VirtualService"]


@pytest.mark.parametrize(
    ("strategy", "status", "services"),
    [
        ({"blueGreen": {"activeService": "a", "previewService": "b"}}, {}, ("a", "b")),
        ({"canary": {"pingPong": {"pingService": "a", "pongService": "b"}}}, {}, ("a", "b")),
        (
            {"canary": {"pingPong": {"pingService": "a", "pongService": "b"}}},
            {"stablePingPong": "pong"},
            ("b", "a"),
        ),
        ({"canary": {"stableService": 7, "trafficRouting": []}}, {}, ("", "")),
    ],
)
def test_the_stable_and_new_services_are_found_for_every_strategy(strategy, status, services):
    routing = routing_of({"spec": {"strategy": strategy}, "status": {"canary": status}})
    assert (routing.stable_service, routing.canary_service) == services


def test_a_plugins_settings_are_read_in_any_case_as_go_reads_them():
    selector = {"matchLabels": {"Team": "a"}}
    loose = gateway(httproutes=[{"Name": "a"}], HTTPRouteSelector=selector, configMap="of-older-plugins")
    assert routes_of(loose) == routes_of(gateway(httpRoutes=[{"name": "a"}], httpRouteSelector=selector))
