"""Other people's manifests under `cede run`, with a stand-in for Prometheus."""

from cede.config.manifest import dig
from tests.agent.controller.steps import automate
from tests.agent.rollout.test_corpus import load
from tests.agent.sync.test_real_repos import copy_in
from tests.support.agent import Agent
from tests.support.apps import edited
from tests.support.rollouts import manifest, with_image


def test_the_online_boutique_syncs_to_a_clean_diff(app, shared, sandbox, state_namespace):
    copy_in(app, shared / "corpus/online-boutique")
    automate(app)
    with Agent(sandbox, state_namespace, "-f", app.file) as agent:
        agent.until_status("Synced")
    assert len(app.assert_converged().objects) > 35


def test_a_bad_release_aborts_a_good_one_ends_and_the_route_is_gits_again(
    app, shared, sandbox, state_namespace, server, promises
):
    def report(ratio):
        series = {"resultType": "vector", "result": [{"metric": {}, "value": [0, str(ratio)]}]}
        server.answer = lambda _: (200, {"status": "success", "data": series})

    def status(field):
        return dig(app.get("Rollout", name), "status", field)

    def live_route():
        return app.get("VirtualService", f"{name}-vsvc")["spec"]

    def release_until_paused(image):
        report(1)
        app.commit(with_image(rollout, image))
        agent.push(app.repo.url)
        agent.until(lambda: status("phase") == "Paused")
        assert [each["weight"] for each in live_route()["http"][0]["route"]] == [90, 10]

    service, route, rule, rollout = load(shared, "istio/istio-subset-split.yaml")
    name = rollout["metadata"]["name"]
    provider = {"prometheus": {"address": server.url, "query": "success_ratio"}}
    metric = {"name": "success", "interval": "500ms", "failureLimit": 1, "provider": provider}
    checks = {"metrics": [metric | {"successCondition": "result[0] >= 0.95"}]}
    rollout["spec"]["strategy"]["canary"]["analysis"] = {"templates": [{"templateName": "success"}]}
    automate(app, selfHeal=True)
    app.commit(
        service, route, rule, rollout, manifest("argoproj.io/v1alpha1", "AnalysisTemplate", "success", checks)
    )
    with Agent(sandbox, state_namespace, "-f", app.file) as agent:
        agent.until(lambda: status("phase") == "Healthy")
        first = status("stableRS")
        release_until_paused("app:bad")
        report(0.5)
        agent.until(lambda: status("abort") and live_route() == route["spec"])
        assert ("its analysis failed" in status("message"), status("stableRS")) == (True, first)

        release_until_paused("app:good")
        app.rollout("promote", name=name)
        agent.until(lambda: status("phase") == "Healthy" and status("stableRS") != first)
        assert live_route() == route["spec"]
        promises.check_handed_back()

        route = edited(route, lambda each: each["spec"]["http"][0].update(timeout="3s"))
        app.commit(route)
        agent.push(app.repo.url)
        agent.until(lambda: live_route() == route["spec"])
    assert promises.percentages("VirtualService", f"{name}-vsvc") == [0, 10, 0, 10, 100, 0]
    assert app.diff().exit_code == 0
