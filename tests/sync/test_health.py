"""Health, against live objects that Argo CD's authors collected and named for their state."""

import pytest
import yaml

from cede.agent.health.rules import app_health, health_of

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


CASES = {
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
    assert [app_health(each) for each in ([live(), stalled], [live(), excused, None], [None])] == [
        "Degraded",
        "Healthy",
        "Missing",
    ]
