"""What cede finds beside and after Argo Rollouts. Each case was first seen beside the real one."""

import pytest

from cede.config.manifest import labels
from tests.agent.rollout.beside.shop import (
    by_gateway,
    by_host,
    by_subset,
    prefix_and_weights,
    with_prefix,
    with_third,
)
from tests.support.apps import managers
from tests.support.rollouts import manifest, rollout, service, with_image

DRIVE = "--rollouts", "drive"
ANALYSIS = {"templates": [{"templateName": "check"}]}
HEADER = {"name": "beta", "match": [{"headerName": "x-canary", "headerValue": {"exact": "yes"}}]}


def template(url):
    metric = {"name": "check", "successCondition": "result.ok", "provider": {"web": {"url": url}}}
    return manifest("argoproj.io/v1alpha1", "AnalysisTemplate", "check", {"metrics": [metric]})


def begin(app, argo, first, *others):
    app.commit(first, *others)
    app.sync("--rollouts", "follow")
    argo.first_deploy()
    app.deploy(with_image(first, "app:2"))
    argo.begin()


@pytest.mark.parametrize(
    ("manifests", "found", "prefix"),
    [(by_subset, [60, 20, 20], "/"), (by_gateway, [80, 20, 20], "/"), (by_gateway, [80, 20, 20], "/edited")],
    ids=["Istio", "the plugin owns every field", "cede owns every field"],
)
def test_weights_beside_a_third_destination_stay_until_the_next_step(app, argo, manifests, found, prefix):
    first, route, *others = with_third(manifests())
    begin(app, argo, first, route, *others)
    argo.set_weight(20)
    argo.pause()
    paused = argo.rollout["status"]["pauseConditions"]
    if prefix != "/":
        app.deploy(route := with_prefix(route, prefix))
    app.sync(*DRIVE, "--wait")
    assert prefix_and_weights(app, route) == (prefix, found)
    assert argo.rollout["status"]["pauseConditions"] == paused
    app.deploy(route := with_prefix(route, "/driven"))
    assert prefix_and_weights(app, route) == ("/driven", found)
    app.rollout("promote")
    assert prefix_and_weights(app, route) == ("/driven", [32, 48, 20])
    app.rollout("abort")
    assert prefix_and_weights(app, route) == ("/driven", [80, 0, 20])
    live = app.get(route["kind"], "web")
    assert (managers(live), labels(live)) == ({"cede"}, {})


def test_a_header_route_keeps_its_reach_for_as_long_as_its_step_is_in_force(app, argo):
    first, route, *others = by_host()
    first["spec"]["strategy"]["canary"]["steps"].insert(0, {"setHeaderRoute": HEADER})
    begin(app, argo, first, with_prefix(route, "/shop"), *others)
    argo.set_weight(20)
    argo.set_header_route("beta")
    argo.pause(step=2)
    found = app.get("VirtualService", "web")["spec"]["http"][0]
    app.sync(*DRIVE, "--wait")
    app.rollout("promote")
    assert prefix_and_weights(app, route) == ("/shop", [40, 60])
    assert app.get("VirtualService", "web")["spec"]["http"][0] == found


def test_an_inconclusive_analysis_waits_for_a_person_and_does_not_run_again(app, argo, server):
    first, *others = by_host()
    first["spec"]["strategy"]["canary"]["steps"][1] = {"analysis": ANALYSIS}
    begin(app, argo, first, *others, template(server.url))
    argo.set_weight(20)
    argo.analyse("Inconclusive")
    assert "inconclusive" in app.sync(*DRIVE, "--wait").output
    app.rollout("promote")
    assert (prefix_and_weights(app, others[0]), server.seen) == (("/", [40, 60]), [])


def test_a_pause_does_not_stand_for_a_pre_promotion_analysis_that_was_still_running(app, argo, server):
    server.answer = lambda _: (200, {"ok": False})
    strategy = {"activeService": "active", "previewService": "preview", "autoPromotionEnabled": False}
    strategy |= {"prePromotionAnalysis": ANALYSIS, "abortScaleDownDelaySeconds": 1}
    first = rollout(blue_green=strategy, replicas=1)
    begin(app, argo, first, service("active"), service("preview"), template(server.url))
    argo.analyse("Running")
    assert "its analysis failed" in app.sync(*DRIVE, "--wait", expect=1).output


def test_the_resting_weights_that_argo_insists_on_are_not_fought_over(app, argo):
    first, route, *others = by_host()
    route["spec"]["http"][0]["route"][0]["weight"] = 1
    begin(app, argo, first, route, *others)
    argo.abort()
    app.deploy(route := with_prefix(route, "/shop"))
    assert prefix_and_weights(app, route) == ("/shop", [100, 0])
    app.assert_converged()


def test_a_subset_that_argo_deletes_fails_its_object_and_is_not_written_again(app, argo):
    manifests = by_subset()
    manifests[2]["spec"]["subsets"].append({"name": "old", "labels": {"app": "old"}})
    app.commit(*manifests)
    app.sync("--rollouts", "follow")
    argo.first_deploy()
    before = app.get("DestinationRule", "web")
    assert "Argo Rollouts has deleted the subset old" in app.sync(expect=1).output
    assert app.get("DestinationRule", "web") == before
