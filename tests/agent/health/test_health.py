"""Health, against live objects that Argo CD's authors collected and named for their state."""

import pytest
import yaml

from cede.agent.health.rules import app_health, counted_health, health_of
from cede.agent.health.verdicts import State
from cede.agent.health.waits import Pause, obstacle_of, pause_of
from cede.agent.kube.errors import Forbidden
from cede.config.manifest import ObjectKey

CORPUS = {
    "Healthy": """
        apiservice-v1-true apiservice-v1beta1-true daemonset-ondelete hpa-v1-healthy hpa-v1-healthy-toofew
        hpa-v2-healthy ingress ingress-nonemptylist job-succeeded pod-running-restart-always
        pod-running-restart-never-with-ignore-annotation pod-succeeded pvc-bound statefulset
        statefulset-ondelete svc-clusterip svc-loadbalancer svc-loadbalancer-nonemptylist
    """,
    "Progressing": """
        apiservice-v1-false apiservice-v1beta1-false deployment-progressing hpa-v1-progressing
        hpa-v1-progressing-with-no-annotations hpa-v2-progressing ingress-unassigned job-running
        pod-deletion pod-pending pod-running-not-ready pod-running-restart-never
        pod-running-restart-onfailure pvc-pending pod-running-restart-never-hook-with-ignore-annotation
        svc-loadbalancer-unassigned
    """,
    "Degraded": """
        deployment-degraded hpa-v1-degraded hpa-v1-degraded-failedgetobjectmetric hpa-v2-degraded job-failed
        pod-crashloop pod-error pod-failed pod-imagepullbackoff
        pod-running-restart-never-with-ignore-annotation-backoff
    """,
    "Suspended": "deployment-suspended job-suspended",
    None: "application-degraded application-healthy knative-service",
}


def state_of(live):
    health = health_of(live)
    return health and health.state


def test_every_object_in_the_corpus(shared):
    found = {
        file.stem: state_of(yaml.safe_load(file.read_bytes()))
        for file in (shared / "corpus/health").glob("*.yaml")
    }
    assert found == {name: state for state, names in CORPUS.items() for name in names.split()}


def live(kind="Widget", api_version="example.com/v1", spec=None, conditions=None, **status):
    listed = [{"type": name, "status": value} for name, value in (conditions or {}).items()]
    head = {"apiVersion": api_version, "kind": kind, "metadata": {"name": "a", "generation": 2}}
    return head | {"spec": spec or {}, "status": status | {"conditions": listed}}


def rollout(**status):
    return live("Rollout", "argoproj.io/v1alpha1", **status)


def noted(manifest, annotations):
    return manifest | {"metadata": manifest["metadata"] | {"annotations": annotations}}


def by_reference(noted_generation, seen):
    spec = {"workloadRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "a"}}
    manifest = rollout(spec=spec, phase="Healthy", observedGeneration="2", workloadObservedGeneration=seen)
    return noted(manifest, {"rollout.argoproj.io/workload-generation": noted_generation})


CASES = {
    "a rollout that has seen its workload": (by_reference("3", "3"), "Healthy"),
    "a rollout behind its workload": (by_reference("3", "2"), "Progressing"),
    "a rollout that was just promoted": (
        rollout(phase="Paused", observedGeneration="2", controllerPause=True),
        "Progressing",
    ),
    "a route that istiod has not stamped": (
        live("VirtualService", "networking.istio.io/v1", observedGeneration="1"),
        None,
    ),
    "a mended route that still has istiod's old message": (
        live(
            "VirtualService",
            "networking.istio.io/v1",
            observedGeneration="1",
            validationMessages=[{"level": "ERROR", "type": {"code": "IST0101"}}],
        ),
        None,
    ),
    "a custom resource with no signal": (live(), None),
    "ready": (live(conditions={"Ready": "True"}, observedGeneration=2), "Healthy"),
    "ready for an older spec": (live(conditions={"Ready": "True"}, observedGeneration=1), "Progressing"),
    "not ready": (live(conditions={"Ready": "False"}), "Progressing"),
    "reconciling": (live(conditions={"Ready": "True", "Reconciling": "True"}), "Progressing"),
    "stalled": (live(conditions={"Stalled": "True"}), "Degraded"),
    "a rollout nobody has seen": (rollout(), "Progressing"),
    "a rollout's old verdict": (rollout(phase="Degraded", observedGeneration="1"), "Progressing"),
    "a paused rollout": (rollout(phase="Paused", observedGeneration="2"), "Suspended"),
    "an aborted rollout": (rollout(phase="Degraded", observedGeneration="2"), "Degraded"),
    "a resumed job": (live("Job", "batch/v1", conditions={"Suspended": "False"}), "Progressing"),
    "a cron job whose last run failed": (
        live("CronJob", "batch/v1", lastSuccessfulTime="1", lastScheduleTime="2"),
        "Degraded",
    ),
    "a cron job that has not run": (live("CronJob", "batch/v1"), "Healthy"),
    "a replica set that cannot create pods": (
        live("ReplicaSet", "apps/v1", conditions={"ReplicaFailure": "True"}, observedGeneration=2),
        "Degraded",
    ),
    "a budget that is not met": (
        live("PodDisruptionBudget", "policy/v1", conditions={"DisruptionAllowed": "False"}),
        "Degraded",
    ),
}


@pytest.mark.parametrize(("manifest", "state"), CASES.values(), ids=list(CASES))
def test_health(manifest, state):
    assert state_of(manifest) == state


def test_an_app_is_as_healthy_as_its_worst_object_that_counts():
    stalled = live(conditions={"Stalled": "True"})
    excused = stalled | {"metadata": {"annotations": {"argocd.argoproj.io/ignore-healthcheck": "true"}}}

    def state(each):
        return State.MISSING if each is None else (health := counted_health(each)) and health.state

    assert [
        app_health(map(state, each)) for each in ([live(), stalled], [live(), excused, None], [None])
    ] == [
        "Degraded",
        "Healthy",
        "Missing",
    ]


def paused(strategy, reason="CanaryPauseStep", spec=None, **status):
    status = {"phase": "Paused", "observedGeneration": "2", "pauseConditions": [{"reason": reason}]} | status
    return rollout(spec={"strategy": strategy} | (spec or {}), **status)


def canary(spec=None, **status):
    return live("Canary", "flagger.app/v1beta1", spec, **status)


def blue_green(reason="BlueGreenPause", **settings):
    return paused({"blueGreen": {"activeService": "a"} | settings}, reason)


STEPS = {"canary": {"steps": [{"pause": {"duration": 0}}, {"pause": {}}]}}
PAUSES = {
    "a timed step": (paused(STEPS), Pause.TIMER),
    "a step with no end": (paused(STEPS, currentStepIndex=1), Pause.PERSON),
    "paused by hand in a timed step": (paused(STEPS, spec={"paused": True}), Pause.PERSON),
    "inconclusive in a timed step": (paused(STEPS, "InconclusiveAnalysisRun"), Pause.PERSON),
    "automatic promotion": (blue_green(autoPromotionSeconds=30), Pause.TIMER),
    "manual promotion": (blue_green(autoPromotionEnabled=False, autoPromotionSeconds=30), Pause.PERSON),
    "inconclusive before it": (blue_green("InconclusiveAnalysisRun", autoPromotionSeconds=30), Pause.PERSON),
    "an old verdict": (paused(STEPS, observedGeneration="1"), None),
    "aborted": (paused(STEPS, phase="Degraded"), None),
    "a suspended canary": (canary({"suspend": True}, phase="Waiting"), Pause.PERSON),
    "a closed gate": (canary(phase="WaitingPromotion"), Pause.GATE),
    "a running canary": (canary(phase="Progressing"), None),
}


@pytest.mark.parametrize(("manifest", "pause"), PAUSES.values(), ids=list(PAUSES))
def test_what_ends_a_pause(manifest, pause):
    assert pause_of(manifest) == pause


def claim(storage_class, phase="Pending"):
    return live("PersistentVolumeClaim", "v1", {"storageClassName": storage_class}, phase=phase)


def find(key):
    if key.name == "hidden":
        raise Forbidden("no", status=403)
    return {
        ObjectKey("storage.k8s.io", "StorageClass", "", "late"): {
            "volumeBindingMode": "WaitForFirstConsumer"
        },
        ObjectKey("storage.k8s.io", "StorageClass", "", "early"): {"volumeBindingMode": "Immediate"},
        ObjectKey("apps", "Deployment", "", "a"): {"metadata": {"generation": 4}},
    }.get(key)


SUSPENDED_JOB = live("Job", "batch/v1", {"suspend": True}, {"Suspended": "True"})
NO_TARGET = {
    "status": {"conditions": [{"type": "AbleToScale", "status": "False", "reason": "FailedGetScale"}]}
}
WAVES = {
    "a failed cron job": (CASES["a cron job whose last run failed"][0], "goes on"),
    "a budget that is not met": (CASES["a budget that is not met"][0], "goes on"),
    "an autoscaler with no target": (
        live("HorizontalPodAutoscaler", "autoscaling/v2") | NO_TARGET,
        "goes on",
    ),
    "a claim that waits for a pod": (claim("late"), "goes on"),
    "a claim whose class may not be read": (claim("hidden"), "goes on"),
    "a claim that binds at once": (claim("early"), "waits"),
    "a claim of no known class": (claim("other"), "waits"),
    "a lost claim": (claim("late", "Lost"), "fails"),
    "a paused deployment": (live("Deployment", "apps/v1", {"paused": True}), "goes on"),
    "a suspended custom resource": (live(spec={"suspend": True}, observedGeneration=1), "goes on"),
    "a custom resource that lags": (live(observedGeneration=1), "waits"),
    "a suspended job, which a queue may admit": (SUSPENDED_JOB, "waits"),
    "a suspended hook": (noted(SUSPENDED_JOB, {"argocd.argoproj.io/hook": "PreSync"}), "waits"),
    "a failed job": (live("Job", "batch/v1", conditions={"Failed": "True"}), "fails"),
    "a pod on a silent node": (live("Pod", "v1", phase="Unknown"), "waits"),
    "a rollout at a pause": (paused(STEPS, currentStepIndex=1), "waits"),
    "a rollout paused at rest": (
        paused({}, spec={"paused": True}, stableRS="a", currentPodHash="a"),
        "goes on",
    ),
    "one paused in an update": (paused({}, spec={"paused": True}, stableRS="a", currentPodHash="b"), "waits"),
    "a rollout whose workload has just changed": (by_reference("3", "3"), "waits"),
    "a canary suspended at rest": (canary({"suspend": True}, phase="Succeeded"), "goes on"),
    "a canary suspended in an update": (canary({"suspend": True}, phase="Progressing"), "waits"),
}


@pytest.mark.parametrize(("manifest", "wave"), WAVES.values(), ids=list(WAVES))
def test_what_a_wave_waits_for(manifest, wave):
    found = obstacle_of(manifest, find)
    assert ("goes on" if found is None else "fails" if found.failed else "waits") == wave
