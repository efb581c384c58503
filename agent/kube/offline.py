"""A cluster that holds only what it is given, so that the one planner can compare two revisions."""

from typing import Any

from cede.agent.kube.client import Cluster, Listing
from cede.agent.kube.credentials import Context
from cede.agent.kube.discovery import Discovery, Resource
from cede.agent.kube.reader import DirectReader
from cede.config.manifest import Manifest, ObjectKey
from cede.config.names import SYNC_MANAGER

# With no server to ask, other kinds count as namespaced unless their CRD is in the app.
_CLUSTER_KINDS = """
    APIService CSIDriver CustomResourceDefinition FlowSchema GatewayClass IngressClass
    MutatingWebhookConfiguration Namespace Node PersistentVolume PriorityClass PriorityLevelConfiguration
    RuntimeClass StorageClass ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding
    ValidatingWebhookConfiguration VolumeSnapshotClass
"""


class OfflineReader(DirectReader):
    complete = False


class _EveryKind(Discovery):
    def __init__(self, objects: dict[ObjectKey, Manifest]) -> None:
        self._objects = objects

    def find(self, group: str, kind: str, version: str | None = None, **_: float) -> Resource:
        # A plain `Cluster`, as of CloudNativePG or Cluster API, lives in a namespace.
        namespaced = not (
            (kind.startswith("Cluster") and kind != "Cluster") or kind in _CLUSTER_KINDS.split()
        )
        return Resource(group, version or "", kind, kind.lower(), namespaced, ("list",))

    def resources(self) -> list[Resource]:
        return [self.find(*kind) for kind in {key.group_kind for key in self._objects}]


class OfflineCluster(Cluster):
    """An apply stores what it is sent, with no defaults and no validation."""

    def __init__(self, name: str) -> None:
        self._objects: dict[ObjectKey, Manifest] = {}
        self.context = Context(name, name, name, "default")
        self.discovery = _EveryKind(self._objects)

    def get(self, key: ObjectKey, version: str | None = None) -> Manifest | None:
        return self._objects.get(key)

    def list(self, group: str, kind: str, namespace: str = "", **filters: Any) -> Listing:
        label, _, value = filters.get("labels", "").partition("=")
        found = [
            each
            for key, each in self._objects.items()
            if key.group_kind == (group, kind) and namespace in ("", key.namespace)
            if not label or (each["metadata"].get("labels") or {}).get(label) == value
            if filters.get("fields", "") in ("", f"metadata.name={key.name}")
        ]
        return Listing(found, "")

    def apply(self, manifest: Manifest, manager: str = "", *, dry_run: bool = False, **_: Any) -> Manifest:
        key = ObjectKey.of(manifest)
        owner = {"manager": SYNC_MANAGER, "operation": "Apply", "apiVersion": manifest["apiVersion"]}
        # The record cannot say who set a Secret's values, so these are the only fields whose owner matters.
        fields = {"f:data": {f"f:{name}": dict[str, Any]() for name in manifest.get("data") or ()}}
        added = {"uid": str(key), "resourceVersion": "1", "managedFields": [owner | {"fieldsV1": fields}]}
        stored = manifest | {"metadata": manifest["metadata"] | added}
        if not dry_run:
            self._objects[key] = stored
        return stored

    create = update = apply

    def close(self) -> None:
        pass
