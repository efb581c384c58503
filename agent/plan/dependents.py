"""What still needs an object that Git has dropped, and what would be deleted along with it."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from cede.agent.apps.desired import CRD_KIND, NAMESPACE_KIND, Desired
from cede.agent.apps.target import Target
from cede.agent.kube.errors import Forbidden
from cede.agent.loans.annotation import loans_of
from cede.agent.plan.traffic.claims import is_in_flight
from cede.config.manifest import Manifest, ObjectKey, annotations, controller_of, dig, labels
from cede.config.names import HASH_LABEL, PINNED_BY_ANNOTATION, ROLLOUT_KIND

# The keys under which a pod's spec names an object of each kind.
_REFERENCES = {
    "ConfigMap": ("configMap", "configMapRef", "configMapKeyRef"),
    "Secret": ("secret", "secretRef", "secretKeyRef", "imagePullSecrets"),
    "PersistentVolumeClaim": ("persistentVolumeClaim",),
    "ServiceAccount": ("serviceAccountName",),
}
_NAME_KEYS = ("name", "secretName", "claimName")
_REVISION = "rollout.argoproj.io/revision"
_NOT_WORTH_LISTING = ("Event", "Endpoints", "EndpointSlice", "PodMetrics")
_MADE_FOR_EVERY_NAMESPACE = (("ServiceAccount", "default"), ("ConfigMap", "kube-root-ca.crt"))


class Dependents:
    def __init__(self, target: Target, desired: Desired, leaving: set[ObjectKey]) -> None:
        self._target, self._desired, self.leaving = target, desired, leaving
        self._list = cache(target.reader.list)

    def need_of(self, live: Manifest) -> str:
        """Why the object must stay for now, if it must."""
        key = ObjectKey.of(live)
        if key.group == "" and key.kind in _REFERENCES:
            return self._user_of(key)
        if key.group_kind == ("apps", "Deployment"):
            return self._successor_of(live)
        for loan in loans_of(live).values():
            if loan.borrower not in self.leaving:
                return f"it is on loan to the rollout {loan.rollout}"
        if name := annotations(live).get(PINNED_BY_ANNOTATION):
            rollout = ObjectKey(*ROLLOUT_KIND, key.namespace, name)
            if rollout not in self.leaving and is_in_flight(self._target.reader.direct.get(rollout)):
                return f"{rollout} is in the middle of a rollout through it"
        return ""

    def casualties(self, live: Manifest) -> list[ObjectKey]:
        """For a Namespace, what is in it. For a CRD, its objects."""
        key, cluster = ObjectKey.of(live), self._target.cluster
        if key.group_kind == CRD_KIND:
            return [
                ObjectKey.of(each)
                for each in cluster.list(live["spec"]["group"], live["spec"]["names"]["kind"])
            ]
        if key.group_kind != NAMESPACE_KIND:
            volume = dig(live, "spec", "volumeName")
            return [ObjectKey("", "PersistentVolume", "", volume)] if volume else []
        served = (each for each in cluster.discovery.resources() if each.namespaced and "list" in each.verbs)
        kinds = sorted({(each.group, each.kind) for each in served if each.kind not in _NOT_WORTH_LISTING})
        listings = self._target.pool.map(lambda kind: cluster.list(kind[0], kind[1], key.name), kinds)
        inside = [ObjectKey.of(each) for found in listings for each in found if not controller_of(each)]
        return [each for each in inside if (each.kind, each.name) not in _MADE_FOR_EVERY_NAMESPACE]

    def _user_of(self, key: ObjectKey) -> str:
        with suppress(Forbidden):  # Nor could such credentials have deployed a workload here.
            for user, pod_spec, why in self._running(key.namespace):
                if refers_to(pod_spec, key):
                    return f"{ObjectKey.of(user)} {why} and still refers to it"
        return ""

    def _running(self, namespace: str) -> Iterator[tuple[Manifest, Any, str]]:
        sets = [each for each in self._list("apps", "ReplicaSet", namespace) if not self._is_leaving(each)]
        for each in sets:
            if dig(each, "spec", "replicas") or dig(each, "status", "replicas"):
                yield each, dig(each, "spec", "template"), "is running"
        for each in self._rollback_window(namespace, sets):
            yield each, dig(each, "spec", "template"), "is in its rollback window"
        for pod in self._list("", "Pod", namespace):
            alive = dig(pod, "status", "phase") not in ("Succeeded", "Failed")
            if alive and controller_of(pod).get("kind") != "ReplicaSet" and not self._is_leaving(pod):
                yield pod, pod["spec"], "is running"

    def _rollback_window(self, namespace: str, sets: list[Manifest]) -> Iterator[Manifest]:
        for rollout in self._list(*ROLLOUT_KIND, namespace) if any(map(_revision, sets)) else ():
            wanted = self._desired.objects.get(ObjectKey.of(rollout))
            size = dig(
                wanted.manifest if wanted else rollout, "spec", "rollbackWindow", "revisions", default=0
            )
            own = [each for each in sets if controller_of(each).get("uid") == rollout["metadata"]["uid"]]
            stable = [
                _revision(x) for x in own if labels(x).get(HASH_LABEL) == dig(rollout, "status", "stableRS")
            ]
            older = [each for each in own if stable and _revision(each) < stable[0]]
            yield from sorted(older, key=_revision, reverse=True)[:size]

    def _successor_of(self, deployment: Manifest) -> str:
        key, selector = (
            ObjectKey.of(deployment),
            dig(deployment, "spec", "selector", "matchLabels", default={}),
        )
        for wanted in self._desired.of_kind(ROLLOUT_KIND):
            theirs = dig(wanted.manifest, "spec", "selector", "matchLabels", default={})
            related = wanted.key.name == key.name or selector.items() & theirs.items()
            if wanted.key.namespace == key.namespace and related:
                live = self._target.reader.direct.get(wanted.key)
                serving = dig(live, "status", "phase") == "Healthy" or is_in_flight(live)
                if not (serving and dig(live, "status", "stableRS")):
                    return f"{wanted.key} is not serving in its place yet"
        return ""

    def _is_leaving(self, live: Manifest) -> bool:
        key = ObjectKey.of(live)
        return key in self.leaving or key.referred_to(controller_of(live)) in self.leaving


def refers_to(pod_spec: Any, key: ObjectKey) -> bool:
    return not key.group and key.name in _names_under(pod_spec, _REFERENCES.get(key.kind, ()))


def _revision(replica_set: Manifest) -> int:
    text = annotations(replica_set).get(_REVISION, "")
    return int(text) if text.isdigit() else 0


def _names_under(tree: Any, keys: tuple[str, ...], inside: bool = False) -> Iterator[str]:
    if isinstance(tree, list):
        for item in tree:
            yield from _names_under(item, keys, inside)
    elif isinstance(tree, dict):
        for key, value in tree.items():
            if isinstance(value, str) and (key in keys or (inside and key in _NAME_KEYS)):
                yield value
            yield from _names_under(value, keys, key in keys)
