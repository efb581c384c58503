import pytest

from cede.config.manifest import ObjectKey, dig, uid
from tests.support.waiting import wait_for
from tests.support.workloads import job, replica_set


@pytest.fixture
def start(cluster, namespace):
    def create(name, replicas, image="app:1"):
        return ObjectKey.of(cluster.create(replica_set(namespace, name, {"app": name}, replicas, image)))

    return create


def wait_available(cluster, key, count):
    def reached():
        return dig(cluster.get(key), "status", "availableReplicas", default=0) == count

    wait_for(reached, f"{count} available pods of {key}")


def ready_pods(cluster, namespace, app):
    return [
        pod
        for pod in cluster.list("", "Pod", namespace, labels=f"app={app}")
        if any(c["type"] == "Ready" and c["status"] == "True" for c in pod["status"].get("conditions", []))
    ]


def test_pods_become_available_and_go_when_scaled_down(cluster, namespace, start):
    key = start("web", 3)
    wait_available(cluster, key, 3)
    cluster.patch(key, {"spec": {"replicas": 1}})
    wait_for(lambda: len(cluster.list("", "Pod", namespace)) == 1, "two pods to go")


def test_held_pods_wait_and_are_released_one_by_one(cluster, kubelet, namespace, start):
    hold = kubelet.hold(namespace, "app:2")
    new, other = start("new", 3, "app:2"), start("other", 1)
    wait_available(cluster, other, 1)
    wait_for(lambda: len(hold.pods()) == 3, "three held pods")
    assert ready_pods(cluster, namespace, "new") == []

    released = hold.release_one()
    assert [uid(pod) for pod in ready_pods(cluster, namespace, "new")] == [uid(released)]

    hold.release()
    wait_available(cluster, new, 3)


def test_a_hold_leaves_ready_pods_ready(cluster, kubelet, namespace, start):
    wait_available(cluster, start("web", 1), 1)
    kubelet.hold(namespace)
    assert len(ready_pods(cluster, namespace, "web")) == 1


def test_ready_pods_can_crash_and_recover(cluster, kubelet, namespace, start):
    key = start("web", 2)
    wait_available(cluster, key, 2)
    victim = uid(ready_pods(cluster, namespace, "web")[0])
    with kubelet.fail(namespace, where=lambda pod: uid(pod) == victim) as failing:
        wait_available(cluster, key, 1)
        [pod] = failing.pods()
        assert pod["status"]["containerStatuses"][0]["state"]["waiting"]["reason"] == "CrashLoopBackOff"
    wait_available(cluster, key, 2)


def test_jobs_complete_fail_or_wait(cluster, kubelet, namespace):
    kubelet.fail(namespace, "bad")
    hold = kubelet.hold(namespace, "slow")
    good, bad, slow = (ObjectKey.of(cluster.create(job(namespace, n, n))) for n in ("good", "bad", "slow"))

    def conditions(key):
        return {condition["type"] for condition in dig(cluster.get(key), "status", "conditions", default=[])}

    wait_for(lambda: "Complete" in conditions(good) and "Failed" in conditions(bad) and hold.pods())
    assert conditions(slow) == set()
    hold.release()
    wait_for(lambda: "Complete" in conditions(slow), "the released Job to complete")


def test_children_of_a_deleted_owner_are_collected(cluster, namespace, start):
    key = start("web", 2)
    wait_available(cluster, key, 2)
    cluster.delete(key)
    wait_for(lambda: not cluster.list("", "Pod", namespace), "the pods to be collected")
