"""`restartAt`: evict older pods a few at a time, so that disruption budgets apply."""

from contextlib import suppress

from cede.agent.clock import parse_timestamp
from cede.agent.cluster.client import Cluster
from cede.agent.cluster.errors import Conflict, NotFound, Unreachable
from cede.agent.rollout.replicasets import ReplicaSets
from cede.config.manifest import Manifest, ObjectKey, dig, uid
from cede.config.rollout import Spec

RECHECK = 30.0  # A disruption budget gives no sign when it has room again.


def restart_some(cluster: Cluster, sets: ReplicaSets, spec: Spec) -> bool:
    """Returns whether the restart is complete."""
    running = [(each, sets.pods(each.hash)) for each in sets.revisions() if each.replicas]
    # A ReplicaSet's own count lags behind an eviction, and a pod's readiness ignores minReadySeconds.
    serving = {each.hash: min(each.available, sum(map(_is_ready, pods))) for each, pods in running}
    missing = sum(each.replicas - serving[each.hash] for each, _ in running)
    allowed = max(1, spec.unavailable) - missing
    complete = not any(len(pods) < each.replicas for each, pods in running)
    for revision, pods in running:
        for pod in pods:
            if parse_timestamp(pod["metadata"]["creationTimestamp"]) >= (spec.restart_at or 0):
                continue
            complete = False
            if not _is_ready(pod):
                _evict(cluster, pod)
            elif allowed > 0 and serving[revision.hash] > 1:
                _evict(cluster, pod)
                allowed -= 1
                serving[revision.hash] -= 1
    return complete


def _is_ready(pod: Manifest) -> bool:
    conditions = dig(pod, "status", "conditions", default=())
    return any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)


def _evict(cluster: Cluster, pod: Manifest) -> None:
    key = ObjectKey.of(pod)
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": key.name, "namespace": key.namespace},
        "deleteOptions": {"preconditions": {"uid": uid(pod)}},
    }
    with suppress(NotFound, Conflict, Unreachable):  # A budget that has no room answers 429.
        cluster.post(key, "eviction", eviction)
