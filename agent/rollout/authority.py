"""Who runs a rollout: cede, or another controller that cede follows."""

import time
from dataclasses import dataclass

from cede.agent.clock import Clock, parse_timestamp
from cede.agent.cluster.client import Cluster
from cede.agent.cluster.errors import Forbidden
from cede.config.manifest import Manifest, ObjectKey, dig, labels
from cede.config.names import CONTROLLER_MANAGER
from cede.config.settings import RolloutMode

INSTANCE_LABEL = "argo-rollouts.argoproj.io/controller-instance-id"
OUR_INSTANCE = "cede"

_LEASE = "argo-rollouts-controller-lock"
_USUAL_NAMESPACE = "argo-rollouts"
# Argo's kubectl plugin writes to the status too, but never to these.
_CONTROLLER_FIELDS = {
    *("f:observedGeneration", "f:currentPodHash", "f:currentStepHash", "f:stableRS"),
    *("f:conditions", "f:phase"),
}


@dataclass(frozen=True)
class Authority:
    drives: bool
    reason: str


def who_drives(cluster: Cluster, rollout: Manifest, mode: RolloutMode, clock: Clock = time.time) -> Authority:
    if mode != "auto":
        return Authority(mode == "drive", f"--rollouts {mode} says so")
    instance = labels(rollout).get(INSTANCE_LABEL)
    if instance == OUR_INSTANCE:
        return Authority(True, f"its label {INSTANCE_LABEL} names cede")
    if instance:
        return Authority(False, f"its label {INSTANCE_LABEL} names the controller {instance!r}")
    if writers := rival_entries(rollout):
        manager = writers[0].get("manager")
        return Authority(False, f"{manager} writes its status; --rollouts drive takes it over")
    for lease in _leases(cluster):
        if _is_live(lease, clock()):
            return Authority(False, f"Argo Rollouts is running: it holds {ObjectKey.of(lease)}")
    return Authority(True, "no other controller shows itself")


def rival_entries(rollout: Manifest) -> list[Manifest]:
    """Other controllers' `managedFields` entries for the status. A takeover clears them."""
    return [
        entry
        for entry in dig(rollout, "metadata", "managedFields", default=())
        if entry.get("manager") != CONTROLLER_MANAGER
        and _CONTROLLER_FIELDS & dig(entry, "fieldsV1", "f:status", default={}).keys()
    ]


def _leases(cluster: Cluster) -> list[Manifest]:
    for namespace in ("", _USUAL_NAMESPACE):
        try:
            return cluster.list(
                "coordination.k8s.io", "Lease", namespace, fields=f"metadata.name={_LEASE}"
            ).items
        except Forbidden:
            continue
    return []


def _is_live(lease: Manifest, now: float) -> bool:
    spec = lease.get("spec") or {}
    if not spec.get("holderIdentity") or not spec.get("renewTime"):
        return False
    return bool(now < parse_timestamp(spec["renewTime"]) + spec.get("leaseDurationSeconds", 15))
