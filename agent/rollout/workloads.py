"""The Deployment behind a `workloadRef`: scaled down while a rollout replaces it, and restored after."""

from cede.agent.cluster.client import Cluster
from cede.config.manifest import Manifest, ObjectKey, annotations, dig, uid

SCALED_DOWN_BY = "cede.dev/scaled-down-by"  # The rollout's name. A sync leaves such replicas alone.
_REPLICAS_BEFORE = "cede.dev/replicas-before"


def replicas_of(deployment: Manifest | None) -> int:
    return int(dig(deployment, "spec", "replicas", default=0))


def scale_down(cluster: Cluster, deployment: Manifest, by: str, replicas: int) -> Manifest:
    before = annotations(deployment).get(_REPLICAS_BEFORE, str(replicas_of(deployment)))
    metadata = {"uid": uid(deployment), "annotations": {SCALED_DOWN_BY: by, _REPLICAS_BEFORE: before}}
    return cluster.patch(ObjectKey.of(deployment), {"metadata": metadata, "spec": {"replicas": replicas}})


def restore(cluster: Cluster, key: ObjectKey, by: str) -> bool:
    """Give back the replicas that `by` took. Returns whether there is nothing more to wait for."""
    deployment = cluster.get(key)
    if deployment is None or "deletionTimestamp" in deployment["metadata"]:
        return True
    if annotations(deployment).get(SCALED_DOWN_BY) == by:
        before = annotations(deployment).get(_REPLICAS_BEFORE, "")
        metadata = {"uid": uid(deployment), "annotations": {SCALED_DOWN_BY: None, _REPLICAS_BEFORE: None}}
        replicas = max(replicas_of(deployment), int(before) if before.isdecimal() else 1)
        deployment = cluster.patch(key, {"metadata": metadata, "spec": {"replicas": replicas}})
    return bool(dig(deployment, "status", "availableReplicas", default=0) >= replicas_of(deployment))
