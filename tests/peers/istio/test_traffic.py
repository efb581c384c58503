"""Real gRPC calls, which istiod steers, through a whole canary and an abort under `cede run`."""

import os
from contextlib import closing

import pytest

from cede.config.manifest import dig
from tests.peers.istio.proxyless import BOOTSTRAP, POD_PORT, Client
from tests.routers.apps import HEADER_STEP
from tests.support.agent import Agent
from tests.support.rollouts import host_level, pause, service, subset_level, weight, with_image
from tests.support.waiting import wait_for

TOLERANCE = 2
STEPS = (weight(20), HEADER_STEP, pause(), weight(60), pause())


@pytest.fixture(autouse=True)
def _xds(monkeypatch):
    monkeypatch.setenv("GRPC_XDS_BOOTSTRAP_CONFIG", BOOTSTRAP)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


def manifests(level):
    delays = {"scaleDownDelaySeconds": 0, "abortScaleDownDelaySeconds": 1}  # So `--settle` alone must do.
    workload, route, *others = level(*STEPS, managed=["testers"], **delays)
    others += [service("web")] * (level is host_level)
    for each in others:
        if each["kind"] == "Service":
            each["spec"]["ports"] = [{"name": "grpc", "port": 80, "targetPort": POD_PORT}]
    route["spec"]["http"][0]["retries"] = {"attempts": 0}
    return workload, route, others


def calls_for(percent):
    """gRPC picks at random. With this many, the tolerance is four standard deviations."""
    return max(500, 16 * percent * (100 - percent) // TOLERANCE**2)


@pytest.mark.timeout(900)
@pytest.mark.parametrize("level", [host_level, subset_level])
def test_no_call_is_lost_and_each_share_is_its_weight(level, app, sandbox, state_namespace, pods, promises):
    workload, route, others = manifests(level)
    app.configure(syncPolicy={"automated": {"selfHeal": True}})
    app.commit(workload, route, *others)

    def push(*changed):
        app.commit(*changed)
        agent.push(app.repo.url)

    def paused_at(step):
        def reached():
            status = app.get("Rollout", "web")["status"]
            return status.get("pauseConditions") and status["currentStepIndex"] == step

        agent.until(reached, f"the pause at step {step}", 180)

    def expect(wanted, testers_get):
        # istiod tells nobody when a client has taken up a change.
        wait_for(lambda: client.shares(50, tester=True) == {testers_get: 100}, "the testers' route")
        wait_for(lambda: abs(client.shares(200).get(testers_get, 0) - wanted[testers_get]) < 10, "the step")
        users = client.shares(calls_for(wanted[testers_get]))
        print(f"wanted {wanted}, and got {users}")
        assert users == pytest.approx(wanted, abs=TOLERANCE)
        assert client.shares(500, tester=True) == {testers_get: 100}

    def only_pods_of(image):
        agent.until(lambda: pods.images(app.namespace) == {image}, f"only {image} to be left", 180)

    with (
        Agent(sandbox, state_namespace, "-f", app.file, "--settle", "5s") as agent,
        closing(Client(f"web.{app.namespace}.svc.cluster.local")) as client,
    ):
        agent.until(lambda: dig(app.get("Rollout", "web"), "status", "phase") == "Healthy", timeout=180)
        agent.until(lambda: client.ask(20) == ["app:1"] * 20, "the first deploy to be served")
        with client:
            expect({"app:1": 100}, "app:1")

            push(with_image(workload, "app:2"))
            paused_at(2)
            route["spec"]["http"][0]["timeout"] = "40s"
            with promises.traffic_held():
                push(route)
                agent.until(lambda: app.get("VirtualService", "web")["spec"]["http"][0].get("timeout"))
            expect({"app:1": 80, "app:2": 20}, "app:2")
            app.rollout("promote")
            paused_at(4)
            expect({"app:1": 40, "app:2": 60}, "app:2")
            app.rollout("promote")
            only_pods_of("app:2")
            expect({"app:2": 100}, "app:2")

            push(with_image(workload, "app:3"))
            paused_at(2)
            expect({"app:2": 80, "app:3": 20}, "app:3")
            app.rollout("abort")
            only_pods_of("app:2")
            expect({"app:2": 100}, "app:2")

        print(f"{len(client.steady)} steady calls and {len(client.sampled)} in samples")
        assert client.lost() == []
        assert len(client.steady + client.sampled) > 10_000
        assert promises.percentages("VirtualService", "web", "primary") == [0, 20, 60, 100, 0, 20, 0]
        promises.check_handed_back()

        # The client does notice when there is nowhere to go.
        push(workload | {"spec": with_image(workload, "app:2")["spec"] | {"replicas": 0}})
        agent.until(lambda: not isinstance(client.ask()[0], str), "a call to be lost", 120)
