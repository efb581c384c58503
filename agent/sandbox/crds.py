"""Minimal CRDs for the kinds that cede works with."""

from importlib.resources import files

import msgspec

from cede.agent.apps.own_crds import ANYTHING, definition, own_crd
from cede.config.manifest import Manifest
from cede.config.names import ROLLOUT_KIND


class _Kind(msgspec.Struct, forbid_unknown_fields=True):
    kind: str
    plural: str
    versions: list[str]
    short: list[str] = []
    scope: str = "Namespaced"
    status: bool = True  # Whether status is a subresource.


def minimal_crds(*, rollouts: bool = True) -> list[Manifest]:
    """Every kind in kinds.yaml and, if `rollouts`, the Rollout CRD that cede would install itself."""
    table = files("cede.agent.sandbox").joinpath("kinds.yaml").read_bytes()
    groups = msgspec.yaml.decode(table, type=dict[str, list[_Kind]])
    crds = [_crd(group, kind) for group, kinds in groups.items() for kind in kinds]
    return [*crds, own] if rollouts and (own := own_crd(*ROLLOUT_KIND)) else crds


def _crd(group: str, kind: _Kind) -> Manifest:
    names = {"kind": kind.kind, "plural": kind.plural, "shortNames": kind.short}
    schema = {"type": "object", "properties": {"spec": ANYTHING, "status": ANYTHING}}
    crd = definition(group, names, kind.scope, kind.versions, schema, status=kind.status)
    if group.endswith(".k8s.io"):  # The API server demands this of CRDs in Kubernetes's own groups.
        approval = "unapproved, a stand-in for local trials"
        crd["metadata"]["annotations"] = {"api-approved.kubernetes.io": approval}
    return crd
