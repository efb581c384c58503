"""What the tests put into their sandbox, and take out again."""

import functools
import secrets
from contextlib import suppress

import yaml

from cede.agent.kube.errors import NotFound
from cede.agent.sandbox.crds import minimal_crds
from cede.config.manifest import ObjectKey
from cede.config.names import DRIVEN_KINDS
from tests.support.shared import SHARED


@functools.cache
def official_crds():
    """The projects' own CRDs by name (`sidecars.networking.istio.io`); none without the shared folder."""
    return {
        crd["metadata"]["name"]: crd
        for file in sorted((SHARED / "crds").rglob("*.yaml"))
        for crd in yaml.load_all(file.read_bytes(), yaml.CSafeLoader)
        if crd
    }


def best_crds():
    """The sandbox's usual kinds, each under its official CRD where that is at hand."""
    return [official_crds().get(crd["metadata"]["name"], crd) for crd in minimal_crds()]


def fresh_name(prefix):
    return f"{prefix}-{secrets.token_hex(4)}"


def remove_rollouts(cluster, namespace):
    for key in (ObjectKey.of(each) for kind in DRIVEN_KINDS for each in cluster.list(*kind, namespace)):
        with suppress(NotFound):
            cluster.patch(key, {"metadata": {"finalizers": None}})
            cluster.delete(key)
