"""Releases under steady load through a real Traefik. `test_real_traffic.py` gives this its own network."""

import pytest

from cede.agent.sandbox.sandbox import Sandbox
from tests.routers.apps import HEADER_STEP, App
from tests.support.rollouts import pause, weight
from tests.support.router_samples import MANAGED, gateway, gateway_route, rule
from tests.support.sandbox import official_crds
from tests.support.waiting import wait_for
from tests.traffic.rig import POD_PORT, AnsweringPods, Load, ask, prepare_network, shares, traefik

TOLERANCE = 3
STEPS = (weight(20), HEADER_STEP, pause(), weight(60), pause())


@pytest.fixture(scope="session")
def pods():
    return AnsweringPods()


@pytest.fixture(scope="session")
def sandbox(_isolated_run, pods):
    prepare_network()
    wanted = ("gateway.networking.k8s.io", "rollouts.argoproj.io")
    crds = [crd for name, crd in official_crds().items() if name.endswith(wanted)]
    with Sandbox(crds=crds, runtime=pods) as running:
        yield running


def route(namespace, edition):
    stamp = {
        "type": "ResponseHeaderModifier",
        "responseHeaderModifier": {"set": [{"name": "X-Edition", "value": edition}]},
    }
    return gateway_route(rule("/", filters=[stamp]), rule("/try", filters=[stamp]), namespace=namespace)


def test_releases_under_load(sandbox, pods, cede, cluster, repo, namespace, promises, monkeypatch):
    monkeypatch.setenv("CEDE_SETTLE", "1s")
    shop = App(cede, cluster, repo, namespace)
    routing = gateway(httpRoute="edge") | {"managedRoutes": MANAGED}
    shop.define(routing, route(namespace, "first"), steps=STEPS, replicas=2, abortScaleDownDelaySeconds=1)
    for service in shop.files["shop.yaml"][1:]:
        service["spec"]["ports"][0]["targetPort"] = POD_PORT

    def expect(wanted, testers_get, edition):
        # Traefik reports a route as accepted a moment before it serves it.
        wait_for(
            lambda: abs(shares(load.sample(20)[0]).get(testers_get, 0) - wanted[testers_get]) <= 10,
            timeout=10,
        )
        wait_for(lambda: ask("/").edition == edition, "the edit to be served", timeout=10)
        users, testers = load.sample()
        print("users", shares(users), "testers", shares(testers))
        assert shares(users) == pytest.approx(wanted, abs=TOLERANCE)
        assert shares(testers) == {testers_get: 100}
        assert {answer.edition for answer in users + testers} == {edition}

    def only_pods_of(image):
        wait_for(lambda: shop.try_sync("--wait") and pods.images() == {image}, "the other pods to go")

    with traefik(sandbox, namespace):
        shop.sync()
        wait_for(lambda: ask("/").status == ask("/try").status == 200, "the first deploy to be served")
        with Load() as load:
            expect({"app:1": 100}, "app:1", "first")

            shop.release("app:2")
            expect({"app:1": 80, "app:2": 20}, "app:2", "first")

            shop.files["routes.yaml"] = [route(namespace, "second")]
            with promises.traffic_held():
                shop.sync()
            expect({"app:1": 80, "app:2": 20}, "app:2", "second")

            shop.release("app:3")
            expect({"app:1": 80, "app:3": 20}, "app:3", "second")
            shop.promote()
            expect({"app:1": 40, "app:3": 60}, "app:3", "second")
            shop.promote()
            only_pods_of("app:3")
            expect({"app:3": 100}, "app:3", "second")

            shop.release("app:4")
            expect({"app:3": 80, "app:4": 20}, "app:4", "second")
            shop.abort()
            only_pods_of("app:3")
            expect({"app:3": 100}, "app:3", "second")

    print(len(load.answers), "requests")
    assert load.failures() == []
    assert promises.percentages("HTTPRoute", "edge") == [0, 20, 0, 20, 60, 100, 0, 20, 0]
    promises.check_handed_back()
