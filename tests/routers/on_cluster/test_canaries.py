"""Whole rollouts through each router, from the command line, with every stored version watched."""

import pytest

import cede.routers as routers
from cede.config.manifest import ObjectKey, clone
from tests.routers.apps import HEADER_STEP, MIRROR_STEP, STEPS
from tests.support.rollouts import pause, weight
from tests.support.router_samples import CANARY, SAMPLES, STABLE, gateway, istio, weights
from tests.support.waiting import wait_for

THIRD_PARTY = [(STABLE, 80), (CANARY, 0), ("legacy", 20)]
OWNER = "argocd-controller"


def key_of(sample, namespace):
    key = sample.route(namespace).key
    return key._replace(name=key.name or "edge")


@pytest.mark.parametrize("sample", SAMPLES.values(), ids=list(SAMPLES))
def test_a_canary_and_an_abort(sample, shop, promises, cluster, namespace):
    route, key = sample.route(namespace), key_of(sample, namespace)
    managed = (HEADER_STEP, MIRROR_STEP) if sample.steps else ()
    steps = (weight(25), *managed, pause(), weight(50))
    shop.define(sample.traffic_routing, *sample.objects(namespace, THIRD_PARTY), steps=steps).sync()
    at_rest = cluster.get(key)["spec"]

    shop.release("app:2")
    reading = routers.read(route, cluster.get(key))
    assert reading.splits[0].share(CANARY) == (25 if sample.generated else 20)
    assert len(reading.managed) == len(managed)
    shop.promote()
    assert (shop.status()["phase"], cluster.get(key)["spec"]) == ("Healthy", at_rest)

    shop.release("app:3")
    shop.abort()
    assert (shop.status()["phase"], cluster.get(key)["spec"]) == ("Degraded", at_rest)
    assert promises.percentages(key.kind, key.name) == [0, 25, 50, 100, 0, 25, 0]
    promises.check_handed_back()
    assert shop.diff().exit_code == 0


def test_several_routers_move_together(shop, promises, namespace):
    samples = [SAMPLES[name] for name in ("istio hosts", "HTTPRoute", "traefik", "nginx", "smi")]
    routing = {key: value for sample in samples for key, value in sample.routing.items()}
    shop.define(routing, *(each for sample in samples for each in sample.objects(namespace))).sync()
    shop.release("app:2")
    shop.abort()
    for key in (key_of(sample, namespace) for sample in samples):
        assert promises.percentages(key.kind, key.name) == [0, 25, 0], key
    promises.check_handed_back()


@pytest.mark.parametrize("name", ["istio hosts", "HTTPRoute", "openshift", "traefik"])
def test_a_canary_weight_in_git_rests_at_zero_from_the_first_sync(name, shop, promises, namespace, requests):
    sample = SAMPLES[name]
    git = sample.manifest([(STABLE, 50), (CANARY, 50)], namespace)
    assert "keeps it at 0" in shop.define(sample.routing, git).sync().stderr
    with requests() as made:
        shop.sync()
    assert made.writes_except_leases == []
    assert promises.weights(git["kind"], "edge") == [(100, 0)]
    assert shop.diff().exit_code == 0


@pytest.mark.parametrize("name", ["HTTPRoute", "openshift"])
def test_a_rollout_that_comes_later_puts_the_canary_to_rest(name, shop, promises, namespace):
    sample = SAMPLES[name]
    git = sample.manifest([(STABLE, 50), (CANARY, 50)], namespace)
    shop.files["routes.yaml"] = [git]
    shop.sync()
    shop.define(sample.routing).sync()
    shop.sync()
    assert promises.weights(git["kind"], "edge") == [(50, 50), (100, 0)]


def test_syncs_in_mid_canary_land_edits_and_keep_the_weights(shop, promises, namespace):
    git = SAMPLES["HTTPRoute"].manifest(namespace=namespace)
    shop.define(gateway(httpRoute="edge"), git).sync()
    shop.release("app:2")
    with promises.traffic_held():
        versions = len(promises.history("HTTPRoute", "edge"))
        for _ in range(5):
            shop.sync()
        assert len(promises.history("HTTPRoute", "edge")) == versions
        git["spec"]["rules"][1]["timeouts"]["request"] = "9s"
        shop.sync()
    assert shop.live(git)["spec"]["rules"][1]["timeouts"] == {"request": "9s"}
    assert promises.weights("HTTPRoute", "edge") == [(100, 0), (75, 25)]
    assert shop.diff().exit_code == 0


def rules_of(live):
    return live["spec"].get("http") or live["spec"]["rules"]


@pytest.mark.parametrize("name", ["istio hosts", "HTTPRoute"])
def test_managed_routes_outlast_syncs_follow_edits_and_never_pile_up(
    name, shop, promises, namespace, requests
):
    sample, git = SAMPLES[name], SAMPLES[name].manifest(namespace=namespace)
    steps = [{"setCanaryScale": {"replicas": 1}}, MIRROR_STEP, clone(HEADER_STEP), pause()]
    shop.define(sample.traffic_routing, git, steps=steps).sync()
    shop.release("app:2")
    with promises.traffic_held():
        shop.sync()
        shop.files["routes.yaml"] = [git := replaced(git, "/shop", "/store")]
        shop.sync()
    assert [each.get("name") for each in rules_of(shop.live(git))[1:3]] == ["testers", "shadow"]
    assert str(shop.live(git)["spec"]).count("/store") == 3

    shop.files["shop.yaml"][0] = replaced(shop.files["shop.yaml"][0], "yes", "always")
    shop.sync()
    assert "always" in str(rules_of(shop.live(git))[1])

    shop.release("app:3")
    shop.release("app:4")
    shop.promote()
    assert max(len(rules_of(each)) for each in promises.history(git["kind"], "edge")) == 4
    assert len(rules_of(shop.live(git))) == 2
    promises.check_handed_back()
    with requests() as made:
        shop.sync()
    assert made.writes_except_leases == []


def replaced(tree, old, new):
    if isinstance(tree, dict):
        return {key: replaced(value, old, new) for key, value in tree.items()}
    return (
        [replaced(item, old, new) for item in tree]
        if isinstance(tree, list)
        else new
        if tree == old
        else tree
    )


def test_a_step_waits_until_the_gateway_accepts_its_weight(shop, promises, cluster, namespace):
    git = SAMPLES["HTTPRoute"].manifest(namespace=namespace)

    def accept():
        generation = shop.live(git)["metadata"]["generation"]
        condition = {"type": "Accepted", "status": "True", "reason": "Accepted", "message": ""}
        condition |= {"observedGeneration": generation, "lastTransitionTime": "2030-01-01T00:00:00Z"}
        parent = {
            "parentRef": {"name": "gateway"},
            "controllerName": "example.test/gateway",
            "conditions": [condition],
        }
        cluster.patch(ObjectKey.of(git), {"status": {"parents": [parent]}}, "gateway", subresource="status")

    def stalled():
        shop.try_sync("--wait", "--timeout", "1s")
        return "has not yet accepted" in shop.status().get("message", "")

    shop.define(gateway(httpRoute="edge"), git, steps=[weight(25)]).sync()
    stable = promises.pins("Service", STABLE)
    shop.set_image("app:2")
    for reached in ([0, 25], [0, 25, 100]):
        accept()
        wait_for(stalled, "the rollout to wait for the gateway")
        assert promises.percentages("HTTPRoute", "edge") == reached
        assert promises.pins("Service", STABLE) == stable


def test_a_virtual_service_becomes_a_delegate_and_carries_a_canary(shop, promises, cluster, namespace):
    git = SAMPLES["istio hosts"].manifest(namespace=namespace)
    git["spec"]["gateways"] = ["mesh"]
    cluster.create(git, "kubectl-client-side-apply")
    shop.define(istio(routes=["web"]), git, steps=[weight(25)]).sync()
    root = clone(git)
    root["metadata"]["name"] = "root"
    root["spec"]["http"] = [{"name": "all", "delegate": {"name": "edge"}}]
    del git["spec"]["hosts"], git["spec"]["gateways"]
    shop.define(istio(name="root"), git, root, steps=[weight(25)])
    shop.repo.commit(shop.files)
    shown = shop.diff().stdout
    assert "spec.hosts" in shown and "spec.gateways" in shown
    shop.sync()
    assert list(shop.live(git)["spec"]) == ["http"]
    shop.release("app:2")
    assert promises.percentages("VirtualService", "edge") == [0, 25, 100, 0]
    assert len(promises.history("VirtualService", "root")) == 1
    promises.check_handed_back()


def test_virtual_services_in_two_namespaces_move_together(shop, promises, sandbox, namespace):
    promises.watch(mesh := sandbox.create_namespace(f"{namespace}-mesh"))
    full = [(f"{STABLE}.{namespace}.svc.cluster.local", 100), (f"{CANARY}.{namespace}.svc.cluster.local", 0)]
    near, far = (
        SAMPLES["istio hosts"].manifest(namespace=namespace),
        SAMPLES["istio hosts"].manifest(full, mesh),
    )
    far["metadata"]["name"] = "outer"
    services = [{"name": name, "routes": ["web"]} for name in ("edge", f"outer.{mesh}")]
    shop.define({"istio": {"virtualServices": services}}, near, far, steps=[weight(25)]).sync()
    shop.release("app:2")
    assert [promises.percentages("VirtualService", x) for x in ("edge", "outer")] == [[0, 25, 100, 0]] * 2
    promises.check_handed_back()


@pytest.mark.parametrize("name", ["istio subsets", "HTTPRoute", "openshift"])
def test_a_route_in_someone_elses_git_is_borrowed_and_returned(name, shop, promises, cluster, namespace):
    sample = SAMPLES[name]
    theirs, *rules = sample.objects(namespace)
    for each in (theirs, *rules):
        cluster.apply(each, OWNER)
    shop.define(sample.routing, steps=STEPS).sync()
    shop.release("app:2")
    edited = sample.manifest(THIRD_PARTY, namespace)
    with promises.others():
        cluster.apply(edited, OWNER)
    shop.promote()
    assert weights(sample.route(namespace), shop.live(theirs)) == (40, 40, 20)
    shop.promote()
    wait_for(
        lambda: shop.sync() and not any("cede" in str(shop.live(x)["metadata"]) for x in (theirs, *rules))
    )
    promises.check_handed_back()
    for each in (edited, *rules):
        assert shop.live(each)["spec"] == cluster.apply(each, OWNER, force=False, dry_run=True)["spec"]
    again = cluster.apply(sample.manifest(namespace=namespace), OWNER, force=False)
    assert weights(sample.route(namespace), again) == (100, 0)


def test_a_canary_ingress_follows_its_source_and_goes_with_its_router(shop, promises, cluster, namespace):
    sample = SAMPLES["nginx"]
    source, key = sample.manifest(namespace=namespace), key_of(sample, namespace)
    source["spec"]["tls"] = [{"secretName": "shop"}]
    shop.define(sample.routing, source).sync()
    assert cluster.get(key)["spec"]["tls"] == [{"secretName": "shop"}]
    del source["spec"]["tls"]
    shop.sync()
    assert "tls" not in cluster.get(key)["spec"]
    shop.define(SAMPLES["smi"].routing).sync()
    assert cluster.get(key) is None


@pytest.mark.parametrize("fate", ["deleted", "pointed elsewhere"])
def test_an_abort_works_after_the_stable_ingress_is_lost(fate, shop, cede, promises, cluster, namespace):
    sample = SAMPLES["nginx"]
    source = cluster.apply(sample.manifest(namespace=namespace), OWNER)
    shop.define(sample.routing).sync()
    shop.release("app:2")
    if fate == "deleted":
        cluster.delete(ObjectKey.of(source))
    else:
        cluster.apply(sample.manifest([("docs", None)], namespace), OWNER)
    assert f"Ingress {namespace}/edge" in cede("rollout", "abort", "shop", "-n", namespace).output
    assert cluster.get(key_of(sample, namespace)) is None
    promises.check_handed_back()


def test_an_openshift_route_that_leaves_the_canary_out_ends_as_in_git(shop, promises, namespace):
    sample = SAMPLES["openshift"]
    git = sample.manifest([(STABLE, None)], namespace)
    promises.ignore("Route", "edge", "/spec/alternateBackends/0/name")  # Here the whole entry is on loan.
    shop.define(sample.routing, git).sync()
    at_rest = shop.live(git)["spec"]
    shop.release("app:2")
    git["metadata"]["labels"]["edited"] = "yes"
    shop.sync()
    assert weights(sample.route(namespace), shop.live(git)) == (75, 25)
    shop.abort()
    assert shop.live(git)["spec"] == at_rest
    assert shop.diff().exit_code == 0


def test_the_canary_has_no_weight_while_the_gateway_cannot_resolve_a_backend(
    shop, promises, cluster, namespace
):
    git = SAMPLES["HTTPRoute"].manifest(namespace=namespace)

    def report(resolved):
        shared = {"message": "no ReferenceGrant", "lastTransitionTime": "2030-01-01T00:00:00Z"}
        conditions = [
            {"type": "Accepted", "status": "True", "reason": "Accepted", **shared},
            {"type": "ResolvedRefs", "status": str(resolved), "reason": "RefNotPermitted", **shared},
        ]
        parent = {"parentRef": {"name": "gateway"}, "controllerName": "a.test/b", "conditions": conditions}
        cluster.patch(ObjectKey.of(git), {"status": {"parents": [parent]}}, "gateway", subresource="status")

    def held():
        shop.try_sync("--wait", "--timeout", "1s")
        return "RefNotPermitted: no ReferenceGrant" in shop.status().get("message", "")

    shop.define(gateway(httpRoute="edge"), git).sync()
    report(False)
    shop.set_image("app:2")
    wait_for(held, "the rollout to say why it waits")
    assert promises.percentages("HTTPRoute", "edge") == [0]
    report(True)
    shop.sync()
    report(False)
    wait_for(held, "the paused rollout to say why it has no traffic")
    assert promises.percentages("HTTPRoute", "edge") == [0, 25, 0]
    shop.abort()
    promises.check_handed_back()
