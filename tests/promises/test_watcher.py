"""Most faults here are repaired by the very next write, so only a watch can have seen them."""

import pytest

from cede.config.manifest import ObjectKey
from tests.promises.stage import Stage


@pytest.fixture
def stage(promises, cluster, namespace, repo):
    return Stage(cluster, namespace, repo)


def broken(promises):
    return {violation.promise for violation in promises.violations()}


def test_a_good_canary_passes_and_its_history_can_be_read(promises, stage):
    stage.start_canary()
    stage.route((80, 20), loan=20, header=True)
    stage.commit(timeout="2s")
    with promises.traffic_held():
        stage.route((80, 20), loan=20, header=True, timeout="2s")
    with promises.no_sync():
        stage.route((0, 100), loan=100, timeout="2s")
        stage.pin("stable", "new")
        stage.route(timeout="2s")
    stage.scale("old", 0)
    stage.report(phase="Healthy", stableRS="new", currentPodHash="new")

    promises.check_handed_back()
    assert promises.percentages("VirtualService", "web") == [0, 20, 100, 0]
    assert promises.weights("VirtualService", "web", "primary") == [(100, 0), (80, 20), (0, 100), (100, 0)]
    assert promises.pins("Service", "stable") == ["old", "new"]


def test_check_raises_with_the_promise_the_object_and_the_field(promises, stage):
    stage.route(timeout="9s")
    stage.route()
    with pytest.raises(AssertionError, match=r"P1: VirtualService .*/web .*/spec/http/0/timeout = '9s'"):
        promises.check()


def test_p1_going_back_to_an_older_commit(promises, stage):
    stage.commit(timeout="2s")
    stage.route(timeout="2s")
    assert broken(promises) == set()
    stage.route(timeout="1s")
    assert broken(promises) == {"P1"}


def test_p1_a_rollout_deploys_an_unsynced_commit(promises, stage):
    stage.commit(timeout="2s")
    with promises.no_sync():
        stage.route(timeout="2s")
    assert broken(promises) == {"P1"}


def test_p1_a_third_destination_keeps_its_share(promises, stage):
    stage.commit(weights=(80, 0, 20))
    stage.route((80, 0, 20))
    stage.route((40, 40, 20), loan=50)
    assert broken(promises) == set()
    stage.route((50, 50, 20), loan=50)
    assert "P1" in broken(promises)


def test_p1_weights_that_outlast_their_loan(promises, stage):
    stage.route((80, 20), loan=20)
    stage.route((80, 20))
    assert broken(promises) == {"P1"}


def test_p1_allows_drift_ignored_fields_and_the_resting_canary_weight(promises, stage):
    stage.route(timeout="7s", manager="kubectl")
    stage.route((80, 20), loan=20, timeout="7s")
    stage.route(timeout="7s")
    stage.commit(weights=(90, 10))
    stage.route((100, 0))
    promises.ignore("Service", "stable", "/spec/ports/*/port")
    stage.pin("stable", "old", port=81)
    assert broken(promises) == set()


def test_p1_on_a_route_in_someone_elses_git(promises, cluster, stage):
    def write(manager, weights, timeout, loan=None):
        manifest = stage.virtual_service(weights, timeout)
        manifest["metadata"]["name"] = "theirs"
        cluster.apply(stage.lend(manifest, loan) if loan else manifest, manager)

    write("helm", (100, 0), "1s")
    write("cede-rollout", (80, 20), "1s", loan=20)
    assert broken(promises) == set()
    write("cede-rollout", (80, 20), "5s", loan=20)
    assert "P1" in broken(promises)


def test_p1_needs_to_know_gits_version(promises, cluster, stage):
    cluster.apply(stage.service("rendered"), "cede")
    assert broken(promises) == {"P1"}
    promises.declare(stage.service("rendered"))
    assert broken(promises) == set()


FAULTY_SYNCS = {
    "resets the weights under the loan": {"weights": (100, 0), "loan": 20, "header": True},
    "drops the loan": {"weights": (100, 0)},
    "takes a step": {"weights": (50, 50), "loan": 50, "header": True},
    "drops the header route": {"weights": (80, 20), "loan": 20},
}


@pytest.mark.parametrize("fault", FAULTY_SYNCS.values(), ids=list(FAULTY_SYNCS))
def test_p2_a_sync_that(promises, stage, fault):
    stage.route((80, 20), loan=20, header=True)
    stage.commit(timeout="2s")
    stage.route(timeout="2s", **fault)
    stage.route((80, 20), loan=20, header=True, timeout="2s")
    assert broken(promises) == {"P2"}


def test_p2_a_sync_that_drops_a_pin(promises, repo, stage):
    repo.commit({"services.yaml": stage.service("stable", port=81)})
    stage.pin("stable", None, port=81)
    stage.pin("stable", "old", port=81)
    assert broken(promises) == {"P2"}


def test_p2_under_another_controller(promises, stage):
    stage.route((70, 30), manager="rollouts-controller")
    stage.commit(timeout="2s")
    with promises.traffic_held():
        stage.route((70, 30), timeout="2s")
        assert broken(promises) == set()
        stage.route((100, 0), timeout="2s")
    assert broken(promises) == {"P2"}


EARLY_MOVES = {
    "weight": lambda stage: stage.route((80, 20), loan=20),
    "header route": lambda stage: stage.route(loan=0, header=True),
    "pin": lambda stage: stage.pin("stable", "new"),
}


@pytest.mark.parametrize("move", EARLY_MOVES.values(), ids=list(EARLY_MOVES))
def test_p3_traffic_before_pods(promises, kubelet, namespace, stage, move):
    stage.scale("old", 1)
    with kubelet.hold(namespace, "new"):
        stage.scale("new", 1, available=0)
        stage.pin("canary", "new")
        assert broken(promises) == set()
        move(stage)
    stage.wait_available("new", 1)
    assert broken(promises) == {"P3"}


def test_p3_pods_go_before_their_traffic(promises, stage):
    stage.start_canary()
    stage.scale("new", 0)
    stage.route()
    assert broken(promises) == {"P3"}


def test_p3_allows_crashes_and_scaling_to_zero(promises, cluster, kubelet, namespace, stage):
    stage.start_canary()
    with kubelet.fail(namespace, "new"):
        stage.wait_available("new", 0)
    stage.wait_available("new", 1)
    cluster.patch(ObjectKey.of(stage.rollout), {"spec": {"replicas": 0}})
    stage.scale("new", 0)
    stage.scale("old", 0)
    assert broken(promises) == set()


EXITS = {
    "promotion": lambda stage: stage.report(phase="Healthy", stableRS="new", currentPodHash="new"),
    "abort": lambda stage: stage.report(phase="Degraded", abort=True, stableRS="old"),
    "deletion": Stage.delete_rollout,
}


@pytest.mark.parametrize("leave", EXITS.values(), ids=list(EXITS))
def test_p4_a_loan_that_outlasts(promises, stage, leave):
    stage.route(loan=0)
    leave(stage)
    assert broken(promises) == {"P4"}


def test_p4_a_borrowed_pin_may_outlast_promotion_but_not_deletion(promises, cluster, stage):
    cluster.apply(stage.lend(stage.service("stable"), 0, role="pin"), "cede")
    EXITS["promotion"](stage)
    assert broken(promises) == set()
    with pytest.raises(AssertionError, match="still on loan"):
        promises.check_handed_back()
    stage.delete_rollout()
    assert broken(promises) == {"P4"}


def test_p4_a_rollout_manager_that_remains(promises, stage):
    stage.route(manager="rollouts-controller")
    with pytest.raises(AssertionError, match="still has the manager rollouts-controller"):
        promises.check_handed_back()


def _refs(weights, name="name", **more):
    return [{name: x, "weight": w, **more} for x, w in zip(("stable", "canary"), weights, strict=True)]


def _openshift(weights):
    stable, canary = _refs(weights, kind="Service")
    return {"to": stable, "alternateBackends": [canary]}


MESHES = {
    "HTTPRoute": ("gateway.networking.k8s.io/v1", lambda w: {"rules": [{"backendRefs": _refs(w, port=80)}]}),
    "Route": ("route.openshift.io/v1", _openshift),
    "TrafficSplit": (
        "split.smi-spec.io/v1alpha4",
        lambda w: {"service": "web", "backends": _refs(w, "service")},
    ),
    "TraefikService": ("traefik.io/v1alpha1", lambda w: {"weighted": {"services": _refs(w)}}),
}


@pytest.mark.parametrize("kind", MESHES)
def test_weights_of_other_meshes_are_read(promises, cluster, stage, kind):
    version, spec = MESHES[kind]
    promises.declare(stage.object(version, kind, "web", spec((100, 0))))
    cluster.apply(stage.object(version, kind, "web", spec((100, 0))), "cede")
    cluster.apply(stage.lend(stage.object(version, kind, "web", spec((75, 25))), 25), "cede")
    assert broken(promises) == set()
    cluster.apply(stage.lend(stage.object(version, kind, "web", spec((100, 0))), 25), "cede")
    assert broken(promises) == {"P2"}
    assert promises.percentages(kind, "web") == [0, 25, 0]


def test_the_weight_of_a_canary_ingress_is_read(promises, cluster, stage):
    backend = {"service": {"name": "canary", "port": {"number": 80}}}
    ingress = stage.object("networking.k8s.io/v1", "Ingress", "web", {"defaultBackend": backend})
    for weight, expected in (("25", set()), ("60", {"P2"})):
        ingress["metadata"]["annotations"] = {"nginx.ingress.kubernetes.io/canary-weight": weight}
        cluster.apply(stage.lend(ingress, 25, role="generated"), "cede-rollout")
        assert broken(promises) == expected
    assert promises.percentages("Ingress", "web") == [25, 60]
