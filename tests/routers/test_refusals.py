"""A route that cannot carry the rollout is an error before any pod changes."""

import pytest

import cede.routers as routers
from cede.config.traffic import Traffic
from tests.routers.apps import HEADER_STEP, STEPS
from tests.support.rollouts import weight
from tests.support.router_samples import AT_REST, CANARY, MANAGED, SAMPLES, STABLE, gateway, istio

OWNER = "argocd-controller"
NO_CANARY = [(STABLE, 100), ("shop-canray", 0)]
REFUSED = {  # The sample, the Rollout's settings if not the sample's, backends, steps, and the complaint.
    "a missing backend": ("HTTPRoute", None, NO_CANARY, STEPS, f"no destination {CANARY}"),
    "a misspelt object": ("HTTPRoute", gateway(httpRoute="egde"), AT_REST, STEPS, "does not exist"),
    "a misspelt route": ("istio hosts", istio(routes=["wbe"]), AT_REST, STEPS, "no route 'wbe'"),
    "no route listed": ("istio hosts", istio(), AT_REST, STEPS, "does not say which"),
    "an unknown router": ("istio hosts", {"plugins": {"acme/mesh": {}}}, AT_REST, STEPS, "'acme/mesh'"),
    "an unsupported step": ("openshift", None, AT_REST, [HEADER_STEP], "setHeaderRoute"),
    "too coarse": (
        "traefik",
        None,
        [(STABLE, 4), (CANARY, 0), ("x", 1)],
        [weight(10)],
        "multiply every weight",
    ),
    "an Ingress to elsewhere": ("nginx", None, [("docs", None)], STEPS, "no path leads"),
    "a selector that finds nothing": (
        "HTTPRoute",
        gateway(httpRouteSelector={"matchLabels": {"team": "none"}}),
        AT_REST,
        STEPS,
        "match nothing",
    ),
    "a missing backend behind a selector": ("TLSRoute", None, NO_CANARY, STEPS, f"no destination {CANARY}"),
}


@pytest.mark.parametrize(
    ("name", "routing", "backends", "steps", "complaint"), REFUSED.values(), ids=list(REFUSED)
)
@pytest.mark.parametrize("in_git", [True, False], ids=["in Git", "someone else's"])
def test_no_pod_is_started(name, routing, backends, steps, complaint, in_git, shop, cluster, namespace):
    route = SAMPLES[name].manifest(backends, namespace)
    if not in_git:
        cluster.apply(route, OWNER)
    routing = (routing or SAMPLES[name].routing) | {"managedRoutes": MANAGED}
    outcome = shop.define(routing, *[route] * in_git, steps=steps).try_sync("--wait", "--timeout", "20s")
    assert outcome.exit_code != 0
    assert complaint in outcome.output
    assert shop.images() == set()


def test_a_commit_that_breaks_the_route_starts_no_canary(shop, promises, namespace):
    sample = SAMPLES["HTTPRoute"]
    shop.define(sample.routing, sample.manifest(namespace=namespace)).sync()
    shop.define(sample.routing, sample.manifest(NO_CANARY, namespace), image="app:2")
    outcome = shop.try_sync("--wait", "--timeout", "20s")
    assert outcome.exit_code != 0
    assert f"no destination {CANARY}" in outcome.output
    assert (shop.images(), len(promises.history("HTTPRoute", "edge"))) == ({"app:1"}, 1)


@pytest.mark.parametrize("name", ["smi", "nginx"])
def test_a_generated_name_that_is_taken_is_left_to_its_owner(name, shop, cluster, namespace):

    sample = SAMPLES[name]
    theirs = routers.overlay(
        sample.route(namespace), sample.manifest(namespace=namespace), Traffic(40), version="v1alpha4"
    )
    before = cluster.apply(theirs, OWNER)
    outcome = shop.define(sample.routing, *sample.objects(namespace)).try_sync("--wait", "--timeout", "20s")
    assert outcome.exit_code != 0
    assert "does not belong to this rollout" in outcome.output
    assert (shop.live(theirs), shop.images()) == (before, set())
