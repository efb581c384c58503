"""The state namespace is made when a write finds it missing, so a deleted one comes back."""

from collections.abc import Callable
from contextlib import suppress

from cede.agent.kube.client import Cluster
from cede.agent.kube.errors import Conflict, NotFound
from cede.config.manifest import Manifest
from cede.config.names import CONTROLLER_MANAGER


def with_namespace(
    cluster: Cluster, write: Callable[[Manifest, str], Manifest], manifest: Manifest
) -> Manifest:
    try:
        return write(manifest, CONTROLLER_MANAGER)
    except NotFound:
        metadata = {"name": manifest["metadata"]["namespace"]}
        with suppress(Conflict):
            cluster.create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
    return write(manifest, CONTROLLER_MANAGER)
