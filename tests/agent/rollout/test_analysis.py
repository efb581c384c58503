"""How a rollout acts on its analyses, measured against a web server on loopback."""

from tests.support.rollouts import host_level, manifest, pause, rollout, service, weight

CHECK = {"templates": [{"templateName": "check"}]}


def template(server, **metric):
    provider = {"web": {"url": server.url, "jsonPath": "{$.errors}"}}
    conditions = {"successCondition": "result == 0", "failureCondition": "result > 5"}
    metrics = [{"name": "errors", "provider": provider, **conditions, **metric}]
    return manifest("argoproj.io/v1alpha1", "AnalysisTemplate", "check", {"metrics": metrics})


def report(server, errors):
    server.answer = lambda _: (200, {"errors": errors})


def test_a_failed_step_aborts_and_a_retry_measures_again(harness, server, promises):
    report(server, 9)
    harness.apply(template(server), *host_level(weight(50), {"analysis": CHECK}))
    harness.finish()
    assert server.seen == []

    harness.release("app:2")
    assert "aborted because its analysis failed" in harness.finish().message
    promises.check_handed_back()
    harness.restart()
    [run] = harness.view().analyses
    assert [each.value for each in run.metrics[0].measurements] == ["9"]

    report(server, 0)
    harness.admin.patch(harness.key, {"status": {"abort": False}}, "user", subresource="status")
    assert (harness.finish().phase, harness.sizes()) == ("Healthy", {"app:2": 2})


def test_an_inconclusive_step_waits_for_a_promote(harness, server):
    report(server, 3)
    harness.apply(template(server), *host_level(weight(50), {"analysis": CHECK}, weight(70), pause()))
    harness.finish()
    harness.release("app:2")
    assert "inconclusive" in harness.until_paused().message
    assert harness.status()["pauseConditions"][0]["reason"] == "InconclusiveAnalysisRun"
    harness.promote()
    assert harness.until_paused().weight == 70


def test_background_analysis_starts_at_its_step_and_aborts_a_pause(harness, server):
    report(server, 0)
    background = CHECK | {"startingStep": 2}
    steps = weight(20), pause(), weight(50), pause()
    harness.apply(template(server, interval="10s"), *host_level(*steps, analysis=background))
    harness.finish()
    harness.release("app:2")
    harness.until_paused()
    assert server.seen == []

    harness.promote()
    harness.until(lambda outcome: outcome.waiting_for_user and len(server.seen) >= 2)
    report(server, 9)
    assert "aborted because its analysis failed" in harness.finish().message


def test_a_failure_after_a_blue_green_switch_switches_back(harness, server, promises):
    report(server, 9)
    strategy = {"activeService": "active", "postPromotionAnalysis": CHECK}
    harness.apply(template(server), rollout(blue_green=strategy), service("active"))
    harness.finish()
    harness.release("app:2")
    assert harness.finish().failed
    assert (harness.pinned("active"), harness.sizes()) == ("app:1", {"app:1": 2})
    selected = [
        each["spec"]["selector"].get("rollouts-pod-template-hash")
        for each in promises.history("Service", "active")
    ]
    assert harness.status()["currentPodHash"] in selected


def test_a_missing_template_is_found_before_any_pod_changes(harness):
    harness.apply(*host_level(weight(50), {"analysis": CHECK}))
    outcome = harness.reconcile()
    assert outcome.failed and "check" in outcome.message
    assert harness.list("ReplicaSet") == []
    assert "AnalysisTemplate" in {key.kind for key in outcome.depends_on}
