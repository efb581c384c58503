"""The loans on the routes are enough to finish a rollout, or to hand its routes back."""

import pytest

from cede.agent.rollout.core.state import STATE_ANNOTATION
from cede.config.manifest import ObjectKey, annotations
from cede.config.names import CANARY_KIND, LOANS_ANNOTATION
from tests.agent.controller.steps import phase, weights
from tests.agent.rollout.flagger.samples import canary
from tests.agent.rollout.flagger.test_canaries import step_until
from tests.agent.rollout.test_exits import paused_at
from tests.support.rollouts import deployment, host_level, pause, weight, with_image

HEADER = {"name": "beta", "match": [{"headerName": "x-beta", "headerValue": {"exact": "1"}}]}


def spoil(cluster, key, text=None):
    cluster.patch(key, {"metadata": {"annotations": {STATE_ANNOTATION: text}}}, "user")


@pytest.mark.parametrize(("text", "leaving"), [(None, "delete"), ("{", "delete"), (None, "stop naming")])
def test_a_rollout_that_has_lost_its_state_still_returns_its_routes(harness, text, leaving):
    manifests = host_level({"setHeaderRoute": HEADER}, weight(20), pause(), managed=["beta"], replicas=1)
    paused_at(harness, manifests)
    spoil(harness.admin, harness.key, text)
    if leaving == "delete":
        harness.admin.delete(harness.key)
        harness.finish()
        assert (harness.get(), harness.pinned("web-stable")) == (None, None)
    else:
        services = {"stableService": "web-stable", "canaryService": "web-canary"}
        harness.edit(lambda spec: spec["strategy"].update(canary={"steps": [pause()], **services}))
        assert "step 1 of 1" in harness.until_paused().message
    route = harness.get("VirtualService")
    assert (route["spec"], LOANS_ANNOTATION in annotations(route)) == (manifests[1]["spec"], False)


@pytest.mark.parametrize(("verb", "ending"), [("abort", "Degraded"), ("promote", "Healthy")])
def test_doctor_finds_a_loan_without_a_record_and_a_command_ends_it(
    app, cede, state_namespace, promises, verb, ending
):
    def problems():
        found = cede("doctor", "-n", app.namespace, "-o", "json").json["findings"]
        return [(each["problem"], each["kind"]) for each in found]

    workload, *routes = host_level(weight(20), pause(), replicas=1)
    app.deploy(workload, *routes, flags=["--wait"])
    app.deploy(with_image(workload, "app:2"), flags=["--wait"])
    assert problems() == []
    for each in app.cluster.list("", "ConfigMap", state_namespace):
        app.cluster.delete(ObjectKey.of(each))
    spoil(app.cluster, app.key("Rollout", "web"), "{")
    assert problems() == [("undriven-loan", "VirtualService")]
    app.rollout(verb, "--timeout", "20s")
    assert (phase(app), weights(app), problems()) == (ending, [100, 0], [])
    promises.check_handed_back()


def test_a_canary_that_was_left_in_a_step_is_found_and_aborts_without_its_state(app, cede):
    app.deploy(deployment(replicas=1), canary(stepWeight=20, interval="60m"), flags=["--wait"])
    app.commit(deployment(replicas=1, image="app:2"))
    step_until(app, lambda: weights(app) == [80, 20])
    assert "no cede holds its app's Lease" in cede("doctor", "-n", app.namespace).output
    spoil(app.cluster, ObjectKey(*CANARY_KIND, app.namespace, "web"))
    assert "aborted because a user asked" in app.rollout("abort").output
    assert weights(app) == [100, 0]
