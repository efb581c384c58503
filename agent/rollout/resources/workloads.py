"""The Deployment behind a `workloadRef`: scaled down while a rollout replaces it, and restored after."""

from cede.agent.kube.client import Cluster
from cede.config.manifest import Manifest, ObjectKey, annotations, dig, uid
from cede.config.names import REPLICAS_BEFORE_ANNOTATION, SCALED_DOWN_BY


def replicas_of(deployment: Manifest | None) -> int:
    return int(dig(deployment, "spec", "replicas", default=0))


def scale_down(cluster: Cluster, deployment: Manifest, by: str, replicas: int) -> Manifest:
    before = annotations(deployment).get(REPLICAS_BEFORE_ANNOTATION, str(replicas_of(deployment)))
    metadata = {
        "uid": uid(deployment),
        "annotations": {SCALED_DOWN_BY: by, REPLICAS_BEFORE_ANNOTATION: before},
    }
    return cluster.patch(ObjectKey.of(deployment), {"metadata": metadata, "spec": {"replicas": replicas}})


def restore(cluster: Cluster, key: ObjectKey, by: str, count: int | None = None) -> bool:
    """Give back the replicas that `by` took, or `count`. Returns whether there is no more to wait for."""
    deployment = cluster.get(key)
    if deployment is None or "deletionTimestamp" in deployment["metadata"]:
        return True
    if annotations(deployment).get(SCALED_DOWN_BY) == by:
        before = annotations(deployment).get(REPLICAS_BEFORE_ANNOTATION, "") if count is None else str(count)
        metadata = {
            "uid": uid(deployment),
            "annotations": {SCALED_DOWN_BY: None, REPLICAS_BEFORE_ANNOTATION: None},
        }
        replicas = max(replicas_of(deployment), int(before) if before.isdecimal() else 1)
        deployment = cluster.patch(key, {"metadata": metadata, "spec": {"replicas": replicas}})
    return bool(dig(deployment, "status", "availableReplicas", default=0) >= replicas_of(deployment))
