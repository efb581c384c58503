"""No result of an analysis is lost on its way to the cluster, and no promote gets past a failure."""

import threading

import pytest

from cede.agent.kube.errors import Conflict
from cede.config.manifest import ObjectKey, dig
from cede.config.names import CANARY_KIND
from tests.agent.controller.steps import automate, phase, weights
from tests.agent.rollout.flagger.samples import canary
from tests.agent.rollout.test_analysis import CHECK, report, template
from tests.support.agent import Agent
from tests.support.rollouts import deployment, host_level, pause, weight, with_image
from tests.support.waiting import wait_for

HOOKS = {"gate": "confirm-rollout", "check": "rollout", "done": "post-rollout"}


def test_a_failure_in_a_manual_pause_aborts_under_agents_that_take_over_from_each_other(
    app, sandbox, state_namespace, server, promises
):
    report(server, 0)
    workload, *routes = host_level(weight(20), pause(), analysis=CHECK, replicas=1)
    automate(app)
    app.deploy(template(server, interval="500ms", failureLimit=2), workload, *routes, flags=["--wait"])
    app.commit(with_image(workload, "app:2"))
    with Agent(sandbox, state_namespace, "-f", app.file) as first:
        first.until(lambda: phase(app) == "Paused" and len(server.seen) > 1)
        with Agent(sandbox, state_namespace, "-f", app.file) as second:
            first.kill()
            healthy = len(server.seen)
            second.until(lambda: len(server.seen) > healthy)
            refusals = []
            server.answer = lambda request: refusals.append(request) or (200, {"errors": 9})
            second.until(lambda: weights(app) == [100, 0], timeout=30)
    assert "failed 3 times" in dig(app.get("Rollout", "web"), "status", "message")
    assert len(refusals) == 3
    assert promises.percentages("VirtualService", "web") == [0, 20, 0]


def measuring(harness, server, *steps, **options):
    """Up to a measurement that has been asked for, and fails once the event is set."""
    answer = threading.Event()
    server.answer = lambda _: (200, {"errors": 9 * answer.wait(60)})
    harness.apply(template(server, interval="1h", count=2), *host_level(*steps, replicas=1, **options))
    harness.finish()
    harness.release("app:2")
    harness.until(lambda _: server.seen)
    return answer


@pytest.mark.parametrize(("background", "full"), [(True, False), (True, True), (False, False)])
def test_a_promote_waits_for_the_measurement_that_it_races(harness, server, promises, background, full):
    if background:
        answer = measuring(harness, server, weight(20), pause(), analysis=CHECK | {"startingStep": 1})
    else:
        answer = measuring(harness, server, weight(20), {"analysis": CHECK})
    harness.promote(full=full)
    harness.reconcile()
    answer.set()
    assert "its analysis failed" in harness.finish().message
    assert (promises.percentages("VirtualService", "web"), len(server.seen)) == ([0, 20, 0], 1)


def test_a_verdict_outlasts_failed_writes_and_only_the_holder_of_the_lease_asks(harness, server):
    refusals = []

    def guard():
        if refusals:
            raise refusals.pop()

    harness.restart(harness.client.guarded(guard))
    report(server, 0)
    steps = host_level(weight(20), pause(), analysis=CHECK, replicas=1)
    harness.apply(template(server, interval="1h"), *steps)
    harness.finish()
    harness.release("app:2")
    harness.until(lambda outcome: outcome.waiting_for_user and outcome.wake_in > 60)

    harness.clock.advance(3600)
    refusals.append(PermissionError())
    with pytest.raises(PermissionError):
        harness.reconcile()
    assert len(server.seen) == 1

    answer = threading.Event()
    server.answer = lambda _: (200, {"errors": 9 * answer.wait(60)})
    assert harness.reconcile().measuring
    answer.set()
    refusals.extend(Conflict("it changed", status=409) for _ in range(3))
    wait_for(lambda: harness.reconcile().failed)
    assert (refusals, len(server.seen)) == ([], 2)


def test_a_measurement_that_a_crash_cut_short_is_asked_again_only_after_its_interval(harness, server):
    answer = measuring(harness, server, weight(20), {"analysis": CHECK})
    harness.restart()
    answer.set()
    assert harness.until(lambda outcome: outcome.wake_in > 60).phase == "Progressing"
    assert len(server.seen) == 1
    harness.clock.advance(3600)
    assert "its analysis failed" in harness.finish().message


def test_a_full_promote_of_a_canary_does_not_pass_its_webhook_and_none_is_asked_twice(app, harness, server):
    answer, refusals = threading.Event(), []

    def guard():
        if refusals:
            raise refusals.pop()

    server.answer = lambda request: (500 if request.path == "/check" and answer.wait(60) else 200, "")
    webhooks = [{"name": name, "type": kind, "url": f"{server.url}/{name}"} for name, kind in HOOKS.items()]
    harness.promises.pair("web-primary", "web-canary")
    with harness.promises.excused("P1"):  # Generated objects have no version in Git.
        app.deploy(deployment(replicas=1), canary(stepWeight=20, webhooks=webhooks), flags=["--wait"])
        app.deploy(deployment(replicas=1, image="app:2"))
        harness.key = ObjectKey(*CANARY_KIND, app.namespace, "web")
        harness.restart(harness.client.guarded(guard))
        harness.until(lambda _: len(server.seen) == 2)
        harness.promote(full=True)
        assert harness.reconcile().weight == 20
        refusals.extend(Conflict("it changed", status=409) for _ in range(2))
        answer.set()
        assert "its analysis failed" in harness.finish().message
    wait_for(lambda: len(server.seen) > 2)
    assert [each.path for each in server.seen] == ["/gate", "/check", "/done"]
