"""An abort holds until a person or a commit lifts it, whatever is deleted."""

from contextlib import suppress

import pytest

from cede.agent.rollout import control
from cede.agent.rollout.core.state import REQUEST_ANNOTATION, STATE_ANNOTATION
from cede.agent.rollout.view import upcoming
from cede.config.manifest import ObjectKey, annotations
from cede.config.names import CANARY_KIND
from tests.agent.rollout.flagger.samples import canary
from tests.agent.rollout.test_exits import Killed, dying_after_one_write
from tests.support.rollouts import Harness, deployment, host_level, pause, rollout, service, weight

BLUE_GREEN = {"activeService": "web-stable", "autoPromotionEnabled": False}


@pytest.fixture
def harness(cluster, cede_cluster, namespace, state_namespace, clock):
    """Without the promise watcher, since the stable pods are deleted under their traffic."""
    return Harness(cluster, cede_cluster, namespace, state_namespace, clock)


def delete(harness, *things):
    for thing in things:
        if thing == "state":
            harness.admin.patch(harness.key, {"metadata": {"annotations": {STATE_ANNOTATION: None}}}, "user")
        elif thing == "status":
            wipe = [{"op": "replace", "path": "/status", "value": {}}]
            harness.admin.patch(harness.key, wipe, "user", kind="json", subresource="status")
        else:
            harness.admin.delete(ObjectKey.of(harness.replica_sets()[thing]))


def assert_holds_through_losses(harness):
    losses = ["state"], ["status"], ["state", "status"], ["app:2", "status"], ["state"], ["app:1"], ["state"]
    for things in losses:
        delete(harness, *things)
        harness.restart()
        outcome = harness.reconcile()
        assert "aborted because a user asked" in outcome.message, things
        assert "app:2" not in harness.sizes(), things
    assert (outcome.phase, "its ReplicaSet is gone" in outcome.message) == ("Degraded", True)


@pytest.mark.parametrize(
    "manifests",
    [
        host_level(weight(20), pause(), replicas=1),
        [rollout(blue_green=BLUE_GREEN, replicas=1), service("web-stable")],
    ],
    ids=["canary", "blue-green"],
)
def test_an_abort_holds_whatever_is_deleted_and_a_revert_brings_the_stable_revision_back(harness, manifests):
    harness.apply(*manifests)
    harness.finish()
    harness.release("app:2")
    harness.until_paused()
    harness.abort()
    harness.finish()
    assert_holds_through_losses(harness)
    harness.release("app:1")
    assert (harness.finish().phase, harness.sizes()) == ("Healthy", {"app:1": 1})


def test_an_abort_of_a_flagger_canary_holds_whatever_is_deleted(app, harness):
    app.deploy(deployment(replicas=1), canary(stepWeight=20, interval="60m"), flags=["--wait"])
    app.deploy(deployment(replicas=1, image="app:2"))
    harness.key = ObjectKey(*CANARY_KIND, app.namespace, "web")
    harness.until(lambda outcome: outcome.weight == 20)
    harness.abort()
    harness.finish()
    assert_holds_through_losses(harness)


def test_an_abort_holds_where_the_replica_set_of_its_revision_is_slow_to_go(harness):
    harness.apply(*host_level(weight(20), pause(), replicas=1))
    harness.finish()
    harness.release("app:2")
    harness.until_paused()
    harness.abort()
    harness.finish()
    key = ObjectKey.of(harness.replica_sets()["app:2"])
    harness.admin.patch(key, {"metadata": {"finalizers": ["example.test/slow"]}}, "user")
    harness.admin.delete(key)
    assert "aborted because" in harness.reconcile().message


def test_the_plugins_abort_between_a_new_template_and_the_next_visit_stops_that_update(harness):
    harness.apply(*host_level(weight(20), pause(), replicas=1))
    harness.finish()
    harness.release("app:2")
    harness.admin.patch(
        harness.key, {"status": {"abort": True}}, "kubectl-argo-rollouts", subresource="status"
    )
    assert "aborted because a user asked" in harness.reconcile().message
    assert harness.sizes() == {"app:1": 1}
    harness.release("app:3")
    harness.until_paused()

    harness.abort()  # This one is about app:3, which the status shows.
    harness.release("app:4")
    harness.until_paused()


@pytest.mark.parametrize(("verb", "said"), [("abort", "aborted because a user"), ("promote", "step 3 of 3")])
def test_a_request_about_an_update_that_has_not_begun_waits_for_whoever_drives(harness, verb, said):
    harness.apply(*host_level(pause(), weight(20), pause(), replicas=1))
    harness.finish()
    harness.release("app:2")
    control.ask(harness.admin, harness.key, verb, lambda live: upcoming(harness.client, harness.lender, live))
    assert harness.sizes() == {"app:1": 1}
    for _ in range(3):  # Between the two writes that store its effect, among others.
        harness.restart(dying_after_one_write(harness.client))
        with suppress(Killed):
            harness.reconcile()
    harness.restart()
    assert said in harness.until(lambda outcome: outcome.waiting_for_user or outcome.at_rest).message
    assert REQUEST_ANNOTATION not in annotations(harness.get())


@pytest.mark.parametrize(
    ("manifests", "then"),
    [
        (host_level(weight(20), pause(), replicas=1), "app:3"),
        (host_level(weight(20), pause(), replicas=1), "retry"),
        ([rollout(weight(20), pause(), replicas=1)], ""),
        ([rollout(blue_green=BLUE_GREEN, replicas=1), service("web-stable")], ""),
    ],
    ids=["a newer revision", "a retry", "no router", "blue-green"],
)
def test_an_update_whose_stable_replica_set_is_deleted_stays_put_until_it_is_promoted(
    harness, manifests, then
):
    harness.apply(*manifests)
    harness.finish()
    stable = harness.get()["status"]["stableRS"]
    harness.release("app:2")
    harness.until_paused()
    if then == "retry":
        harness.abort()
        harness.finish()
    delete(harness, "app:1")
    harness.reconcile()
    if then == "retry":
        control.ask(harness.admin, harness.key, "retry")
    elif then:
        harness.release(then)
    for things in ([], [], ["state"], []):
        delete(harness, *things)
        outcome = harness.reconcile()
        assert (outcome.phase, harness.get()["status"]["stableRS"]) == ("Degraded", stable)
        assert "its ReplicaSet is gone" in outcome.message
    control.promote(harness.admin, harness.key, full=True)
    assert harness.finish().phase == "Healthy"
    assert harness.sizes() == {"app:3" if then == "app:3" else "app:2": 1}
