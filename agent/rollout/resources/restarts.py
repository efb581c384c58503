"""`restartAt`: evict older pods a few at a time, so that disruption budgets apply."""

from contextlib import suppress

from cede.agent.kube.client import Cluster
from cede.agent.kube.clock import parse_timestamp
from cede.agent.kube.errors import Conflict, NotFound, Unreachable
from cede.agent.rollout.resources.replicasets import ReplicaSets
from cede.config.manifest import Manifest, ObjectKey, dig, labels, uid
from cede.config.rollouts.model import Spec
from cede.config.rollouts.pods import selector_matches

RECHECK = 30.0  # A disruption budget gives no sign when it has room again.


def restart_some(cluster: Cluster, sets: ReplicaSets, spec: Spec, hashes: tuple[str, ...]) -> bool:
    """Returns whether the restart is complete."""
    running = [(each, sets.pods(each.hash)) for each in sets.revisions() if each.hash in hashes]
    old = [
        (each.hash, pod) for each, pods in running for pod in pods if _created(pod) < (spec.restart_at or 0)
    ]
    if not old:
        return all(len(pods) >= each.replicas for each, pods in running)
    # A ReplicaSet's own count lags behind an eviction, and a pod's readiness ignores minReadySeconds.
    serving = {each.hash: min(each.available, sum(map(_is_ready, pods))) for each, pods in running}
    allowed = max(1, spec.unavailable) - sum(each.replicas - serving[each.hash] for each, _ in running)
    budgets = cluster.list("policy", "PodDisruptionBudget", ObjectKey.of(old[0][1]).namespace).items
    for hash_, pod in old:
        ready = _is_ready(pod)
        if (not ready or (allowed > 0 and serving[hash_] > 1)) and _spend(budgets, pod):
            _evict(cluster, pod)
            allowed -= ready
            serving[hash_] -= ready
    return False


def _created(pod: Manifest) -> float:
    return parse_timestamp(pod["metadata"]["creationTimestamp"])


def _spend(budgets: list[Manifest], pod: Manifest) -> bool:
    """Whether to try at all: a refused eviction is answered as throttling is, and the client would wait."""
    for budget in budgets:
        selector, status = budget["spec"].get("selector"), budget.setdefault("status", {})
        if selector is None or not selector_matches(selector, labels(pod)):
            continue
        if _is_ready(pod):
            status["disruptionsAllowed"] = status.get("disruptionsAllowed", 0) - 1
            return bool(status["disruptionsAllowed"] >= 0)
        lenient = budget["spec"].get("unhealthyPodEvictionPolicy") == "AlwaysAllow"
        return lenient or bool(status.get("currentHealthy", 0) >= status.get("desiredHealthy", 0))
    return True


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
