"""The CRDs that the tests' sandboxes get."""

import functools
import secrets

import yaml

from cede.agent.sandbox.crds import minimal_crds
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
