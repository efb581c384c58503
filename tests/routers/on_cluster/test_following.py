"""Reading a route by the rules of Argo Rollouts and its Gateway API plugin."""

import pytest

import cede.routers as routers
from cede.agent.plan.traffic.unfollowed import lacking_router
from cede.config.errors import RouteError
from cede.config.manifest import ObjectKey, clone
from cede.config.traffic import Traffic
from cede.routers import following
from tests.routers.test_istio import bound, lane
from tests.support.rollouts import rollout
from tests.support.router_samples import (
    CANARY,
    SAMPLES,
    STABLE,
    backend_refs,
    destination_rule,
    gateway,
    gateway_route,
    istio,
    rule,
    steering,
    traefik_service,
    virtual_service,
    weights,
    with_subsets,
)

HTTP = steering(gateway(httpRoute="edge"))
IMPORT = {"group": "multicluster.x-k8s.io", "kind": "ServiceImport"}


def hosts(*suffixes):
    def build(pair):
        return virtual_service(http=[lane(None, [(x + suffix, w) for suffix in suffixes for x, w in pair])])

    return build


def refs(**more):
    return [each | more for each in backend_refs()]


def backends(**more):
    return lambda pair: gateway_route({"backendRefs": [each | more for each in backend_refs(pair)]})


def nested(pair):
    manifest = traefik_service(backends=pair)
    for each in manifest["spec"]["weighted"]["services"]:
        each["kind"] = "TraefikService"
    return manifest


WRITTEN_BY_ARGO = {
    "hosts of the mesh": (steering(istio()), hosts(".mesh.internal")),
    "hosts of another namespace": (steering(istio()), hosts(".other.svc.cluster.local")),
    "two hosts of each name": (steering(istio()), hosts("", ".mesh.internal")),
    "one host twice": (steering(istio()), hosts("", "")),
    "subsets of another host": (
        bound(with_subsets(istio()), destination_rule(), services=False)[0],
        lambda pair: virtual_service(http=[lane(None, [(f"other/{name}", w) for name, w in pair])]),
    ),
    "imported Services": (HTTP, backends(**IMPORT)),
    "backends of another namespace": (HTTP, backends(namespace="other")),
    "a rule for the canary alone": (HTTP, lambda pair: gateway_route(rule("/", pair), rule("/a", pair[1:]))),
    "stable beside a third party": (
        HTTP,
        lambda pair: gateway_route(rule("/", pair), rule("/a", [pair[0], ("old", 5)])),
    ),
    "nested TraefikServices": (SAMPLES["traefik"].route(), nested),
}


@pytest.mark.parametrize(("route", "build"), WRITTEN_BY_ARGO.values(), ids=list(WRITTEN_BY_ARGO))
def test_every_weight_that_argo_writes_is_kept(route, build):
    git, live = build([(STABLE, 100), (CANARY, 0)]), build([(STABLE, 60), (CANARY, 40)])
    assert following.with_live_traffic(following.followed(route), git, live) == live


def preview(value):
    matches = [{"headers": [{"name": "x-preview", "value": value}]}]
    return {"matches": matches, "backendRefs": backend_refs([(CANARY, None)])}


def test_a_header_rule_from_git_is_not_taken_for_the_plugins():
    synced, git = (gateway_route(rule("/"), preview(value)) for value in "ab")
    assert following.with_additions(following.followed(HTTP), git, synced, synced, {}) == git


def test_an_edit_that_leaves_the_plugins_rule_no_place_at_its_index_is_refused():
    synced = gateway_route(rule("/"), rule("/docs", [("docs", None)]))
    live = clone(synced)
    live["spec"]["rules"].append(preview("a"))
    with pytest.raises(RouteError, match="Remove no rule"):
        following.with_additions(following.followed(HTTP), gateway_route(rule("/")), live, synced, {})


def test_a_router_whose_settings_cannot_be_read_counts_as_lacking():
    services = {"stableService": "a", "canaryService": "b"}
    found = [
        lacking_router(rollout(trafficRouting=gateway(**{x: "edge"}), **services))
        for x in ("httpRoute", "udpRoute")
    ]
    assert found == ["", "argoproj-labs/gatewayAPI"]


def test_cede_steers_imported_services_only_for_want_of_the_services_themselves():
    alone = gateway_route({"backendRefs": refs(**IMPORT)})
    assert weights(HTTP, routers.overlay(HTTP, alone, Traffic(30))) == (70, 30)
    beside = gateway_route({"backendRefs": refs(**IMPORT)}, rule("/a"))
    assert routers.overlay(HTTP, beside, Traffic(30))["spec"]["rules"][0] == beside["spec"]["rules"][0]


def test_a_traefik_service_of_the_older_group_is_found():
    older = traefik_service() | {"apiVersion": "traefik.containo.us/v1alpha1"}
    (route,) = routers.bind([SAMPLES["traefik"].route()], {ObjectKey.of(older): older}.get)
    assert route.key == ObjectKey.of(older)
