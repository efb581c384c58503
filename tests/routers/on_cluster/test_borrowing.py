"""Loans on routes that are in someone else's Git, under the routers' own CRDs."""

import itertools

import pytest

import cede.routers as routers
from cede.agent.kube.errors import Conflict
from cede.agent.loans.annotation import Borrower, loans_of
from cede.agent.loans.lender import Lender
from cede.agent.store.records import RecordStore
from cede.config.manifest import ObjectKey, clone, labels
from cede.config.traffic import Traffic
from tests.support.router_samples import (
    BORROWING,
    CANARY,
    SAMPLES,
    SHADOW,
    STABLE,
    TESTERS,
    destination_rule,
    gateway,
    routes_of,
    steering,
    weights,
)

OWNER = "argocd-controller"
every_router = pytest.mark.parametrize("sample", BORROWING.values(), ids=list(BORROWING))
with_steps = pytest.mark.parametrize(
    "sample", [SAMPLES["istio hosts"], SAMPLES["HTTPRoute"]], ids=["istio", "gateway"]
)


class Tenant:
    """One rollout's dealings with one object, each from a fresh look at it."""

    def __init__(self, lender, route, name):
        self.lender, self.route = lender, route
        key = ObjectKey("argoproj.io", "Rollout", route.key.namespace, name)
        self.borrower = Borrower(key, f"uid-of-{name}", "argoproj.io/v1alpha1")

    def look(self):
        (holding,) = self.lender.observe(self.borrower, [self.route])
        return holding

    def lend(self, traffic):
        return self.lender.lend(self.borrower, self.look(), traffic).live

    def hand_back(self):
        return self.lender.hand_back(self.borrower, self.look()).live


@pytest.fixture
def tenant(cede_cluster, state_namespace):
    lender = Lender(cede_cluster, RecordStore(cede_cluster, state_namespace))
    return lambda route, name="shop": Tenant(lender, route, name)


def canary_at(weight, sample):
    return Traffic(weight, 100, (TESTERS,), (SHADOW,)) if sample.steps else Traffic(weight)


def state(live):
    """Everything that a hand-back must return: values and owners."""
    owners = {(x["manager"], x["operation"]): x["fieldsV1"] for x in live["metadata"]["managedFields"]}
    return live["spec"], live["metadata"].get("annotations"), labels(live), owners


@every_router
@pytest.mark.parametrize("verb", ["apply", "create"])
def test_values_and_owners_go_back_exactly(sample, verb, cluster, namespace, tenant, requests):
    git = sample.manifest([(STABLE, 80), (CANARY, 0), ("legacy", 20)], namespace)
    original = getattr(cluster, verb)(git, OWNER)
    shop = tenant(sample.route(namespace))
    assert weights(shop.route, shop.lend(canary_at(25, sample))) == (60, 20, 20)
    assert weights(shop.route, shop.lend(canary_at(50, sample))) == (40, 40, 20)
    with requests() as made:
        shop.lend(canary_at(50, sample))
    assert not made.writes
    assert state(shop.hand_back()) == state(original)


@every_router
def test_the_owners_next_unforced_apply_succeeds(sample, cluster, namespace, tenant):
    cluster.apply(sample.manifest(namespace=namespace), OWNER)
    shop = tenant(sample.route(namespace))
    shop.lend(canary_at(30, sample))
    edit = sample.manifest([(STABLE, 90), (CANARY, 0), ("legacy", 10)], namespace)
    with pytest.raises(Conflict):
        cluster.apply(edit, OWNER, force=False)
    shop.hand_back()
    assert weights(shop.route, cluster.apply(edit, OWNER, force=False)) == (90, 0, 10)


@every_router
def test_a_forced_apply_in_mid_canary_becomes_what_is_returned(sample, cluster, namespace, tenant):
    cluster.apply(sample.manifest(namespace=namespace), OWNER)
    shop = tenant(sample.route(namespace))
    shop.lend(canary_at(50, sample))
    edit = sample.manifest([(STABLE, 60), (CANARY, 0), ("legacy", 40)], namespace)
    cluster.apply(edit, OWNER)
    assert weights(shop.route, shop.lend(canary_at(50, sample))) == (30, 30, 40)
    returned = shop.hand_back()
    assert weights(shop.route, returned) == (60, 0, 40)
    assert state(cluster.apply(edit, OWNER, force=False)) == state(returned)


def edit_in_place(cluster, key, change):
    live = cluster.get(key)
    change(live["spec"].get("http") or live["spec"]["rules"])
    cluster.update(live, "kubectl-edit")


@with_steps
def test_an_edit_in_place_is_kept_and_reaches_the_managed_routes(sample, cluster, namespace, tenant):
    key = ObjectKey.of(cluster.apply(sample.manifest(namespace=namespace), OWNER))
    shop = tenant(sample.route(namespace))
    shop.lend(canary_at(30, sample))
    slower = {"timeout": "9s"} if key.kind == "VirtualService" else {"timeouts": {"request": "9s"}}
    edit_in_place(cluster, key, lambda rules: rules[-1].update(slower))
    assert str(shop.lend(canary_at(30, sample))["spec"]).count("9s") == 3
    returned = shop.hand_back()
    assert (str(returned["spec"]).count("9s"), weights(shop.route, returned)) == (1, (100, 0))


@with_steps
def test_a_removal_in_place_reaches_the_managed_routes(sample, cluster, namespace, tenant):
    key = ObjectKey.of(cluster.apply(sample.manifest(namespace=namespace), OWNER))
    shop = tenant(sample.route(namespace))
    shop.lend(canary_at(30, sample))
    edit_in_place(cluster, key, lambda rules: rules[-1].pop("timeout", None) or rules[-1].pop("timeouts"))
    assert "5s" not in str(shop.lend(canary_at(30, sample))["spec"])


@with_steps
def test_managed_routes_go_even_after_someone_edited_the_weights(sample, cluster, namespace, tenant):
    original = cluster.apply(sample.manifest(namespace=namespace), OWNER)
    shop = tenant(sample.route(namespace))
    shop.lend(canary_at(30, sample))

    def even_out(rules):
        for backend in rules[-1].get("route") or rules[-1]["backendRefs"]:
            backend["weight"] = 50

    edit_in_place(cluster, ObjectKey.of(original), even_out)
    assert shop.hand_back()["spec"] == original["spec"]


@with_steps
@pytest.mark.parametrize("owner", [OWNER, "cede"])
def test_what_another_controller_left_behind_is_cleared(sample, owner, cluster, namespace, tenant):
    original = cluster.apply(sample.manifest(namespace=namespace), owner)
    shop = tenant(sample.route(namespace))
    cluster.update(routers.overlay(shop.route, original, canary_at(30, sample)), "rollouts-controller")
    returned = shop.hand_back()
    assert returned["spec"] == original["spec"]
    assert "rollouts-controller" not in str(returned["metadata"]["managedFields"])


@with_steps
def test_a_lost_annotation_strands_nothing(sample, cluster, namespace, tenant):
    original = cluster.apply(sample.manifest(namespace=namespace), OWNER)
    shop = tenant(sample.route(namespace))
    shop.lend(canary_at(30, sample))
    cluster.patch(ObjectKey.of(original), {"metadata": {"annotations": None}}, "kubectl-annotate")
    assert shop.lend(Traffic(40))["spec"] == routers.overlay(shop.route, original, Traffic(40))["spec"]
    assert shop.hand_back()["spec"] == original["spec"]


@pytest.mark.parametrize("others", [[], [("legacy", 20)]])
@pytest.mark.parametrize("owner", [OWNER, "cede"])
def test_a_canary_that_an_openshift_route_leaves_out_goes_again(others, owner, cluster, namespace, tenant):
    sample = SAMPLES["openshift"]
    original = cluster.apply(sample.manifest([(STABLE, 100), *others], namespace), owner)
    shop = tenant(sample.route(namespace))
    assert weights(shop.route, shop.lend(Traffic(30)))[-1] == 30
    assert state(shop.hand_back()) == state(original)


@every_router
def test_a_canary_weight_in_the_owners_git_is_put_to_rest(sample, cluster, namespace, tenant):
    cluster.apply(sample.manifest([(STABLE, 50), (CANARY, 50)], namespace), OWNER)
    shop = tenant(sample.route(namespace))
    returned = shop.hand_back()
    assert weights(shop.route, returned) == (100, 0)
    assert {entry["manager"] for entry in returned["metadata"]["managedFields"]} == {OWNER}


@pytest.mark.parametrize("name", ["istio tcp", "HTTPRoute", "openshift", "traefik"])
@pytest.mark.parametrize("owner", [OWNER, "cede"])
@pytest.mark.parametrize("first", [0, 1])
def test_each_of_two_rollouts_returns_only_its_own_loan(name, owner, first, cluster, namespace, tenant):
    sample = SAMPLES[name]
    git = sample.manifest([(STABLE, 100), (CANARY, 0), ("cart-stable", 100), ("cart-canary", 0)], namespace)
    original = cluster.apply(git, owner)
    tenants = [tenant(steering(sample.routing, namespace, each), each) for each in ("shop", "cart")]
    tenants[0].lend(Traffic(10))
    assert weights(tenants[0].route, tenants[1].lend(Traffic(40))) == (90, 10, 60, 40)
    live = tenants[first].hand_back()
    assert weights(tenants[0].route, live) == [(100, 0, 60, 40), (90, 10, 100, 0)][first]
    assert list(loans_of(live)) == [tenants[1 - first].borrower.uid]
    assert state(tenants[1 - first].hand_back()) == state(original)


@pytest.mark.parametrize("kind", ["Service", "DestinationRule"])
def test_pins_go_back_too(kind, cluster, namespace, tenant):
    spec = {"selector": {"app": "shop"}, "ports": [{"port": 80}]}
    service = {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": STABLE, "namespace": namespace},
        "spec": spec,
    }
    original = cluster.apply(service if kind == "Service" else destination_rule(namespace), OWNER)
    routes = routes_of(SAMPLES["istio subsets"].routing, namespace)
    shop = tenant(next(route for route in routes if route.key.kind == kind))
    assert routers.read(shop.route, shop.lend(Traffic(stable_hash="a", canary_hash="b"))).stable_hash == "a"
    assert state(shop.hand_back()) == state(original)


def test_a_route_that_a_selector_loses_in_mid_canary_is_still_handed_back(cluster, namespace, tenant):
    git = SAMPLES["HTTPRoute"].manifest(namespace=namespace)
    original = cluster.apply(git, OWNER)
    shop = tenant(steering(gateway(httpRouteSelector={"matchLabels": {"team": "shop"}}), namespace))
    shop.lend(Traffic(30))
    cluster.patch(ObjectKey.of(git), {"metadata": {"labels": {"team": "other"}}}, "kubectl-label")
    assert shop.hand_back()["spec"] == original["spec"]


@with_steps
def test_a_route_that_lost_its_canary_is_still_handed_back(sample, cluster, namespace, tenant):
    cluster.apply(sample.manifest(namespace=namespace), OWNER)
    shop = tenant(sample.route(namespace))
    shop.lend(canary_at(30, sample))
    broken = cluster.apply(sample.manifest([(STABLE, 100)], namespace), OWNER)
    expected = clone(broken["spec"])
    returned = shop.hand_back()
    assert (returned["spec"], loans_of(returned)) == (expected, {})


class Killed(Exception):
    pass


@pytest.mark.parametrize("name", ["istio hosts", "openshift"])
@pytest.mark.parametrize("shared", [False, True], ids=["alone", "shared"])
def test_a_hand_back_that_is_killed_at_any_write_ends_the_same(
    name, shared, cluster, cede_cluster, namespace, tenant
):
    sample = SAMPLES[name]
    git = sample.manifest([(STABLE, 100), (CANARY, 0), ("cart-stable", 100), ("cart-canary", 0)], namespace)
    original = cluster.apply(git, OWNER)
    shop, cart = tenant(sample.route(namespace)), tenant(steering(sample.routing, namespace, "cart"), "cart")

    def killed_after(writes):
        made = itertools.count()

        def before_write():
            if next(made) == writes:
                raise Killed

        dying = Lender(cede_cluster.guarded(before_write), RecordStore(cede_cluster, namespace))
        try:
            Tenant(dying, shop.route, "shop").hand_back()
        except Killed:
            return True
        return False

    kills = []
    for writes in range(4):
        shop.lend(canary_at(30, sample))
        if shared:
            cart.lend(Traffic(40))
        kills.append(killed_after(writes))
        shop.hand_back()
        assert state(cart.hand_back()) == state(original)
    assert kills[1] and not kills[-1]


@pytest.mark.parametrize("owner", [OWNER, "cede"])
@pytest.mark.parametrize("first", [0, 1])
def test_two_rollouts_pin_their_own_subsets_of_one_rule(owner, first, cluster, namespace, tenant):
    subsets = [f"{name}-{side}" for name in ("shop", "cart") for side in ("stable", "canary")]
    original = cluster.apply(destination_rule(namespace, subsets=subsets), owner)
    tenants = []
    for name in ("shop", "cart"):
        rule = {"name": "shop", "stableSubsetName": f"{name}-stable", "canarySubsetName": f"{name}-canary"}
        routing = {"istio": {"virtualService": {"name": name}, "destinationRule": rule}}
        tenants.append(tenant(routes_of(routing, namespace, name, services=False)[0], name))
    pins = Traffic(stable_hash="a", canary_hash="b")
    settled = [each.lend(pins) for each in tenants][-1]
    assert [each.lend(pins) for each in tenants] == [settled, settled]
    leaving, staying = tenants[first], tenants[1 - first]
    leaving.lender.release(leaving.borrower, leaving.look())
    assert (leaving.look().reading.canary_hash, staying.look().reading.canary_hash) == (None, "b")
    staying.lender.release(staying.borrower, staying.look())
    assert state(staying.look().live) == state(original)


@with_steps
def test_an_owners_route_with_a_managed_name_is_left_alone(sample, cluster, namespace, tenant):
    git = sample.manifest(namespace=namespace)
    (git["spec"].get("http") or git["spec"]["rules"])[0]["name"] = "testers"
    original = cluster.apply(git, OWNER)
    assert tenant(sample.route(namespace)).hand_back() == original
