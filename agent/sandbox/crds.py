"""Minimal CRDs for the kinds that cede works with."""

from importlib.resources import files

import msgspec

from cede.config.manifest import Manifest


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
    if rollouts:
        crds.append(msgspec.yaml.decode(files("cede.agent.kube").joinpath("rollout-crd.yaml").read_bytes()))
    return crds


def _crd(group: str, kind: _Kind) -> Manifest:
    metadata: Manifest = {"name": f"{kind.plural}.{group}"}
    if group.endswith(".k8s.io"):  # The API server demands this of CRDs in Kubernetes's own groups.
        metadata["annotations"] = {"api-approved.kubernetes.io": "unapproved, a stand-in for local trials"}
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    schema = {"type": "object", "properties": {"spec": anything, "status": anything}}
    versions = [
        {
            "name": version,
            "served": True,
            "storage": version == kind.versions[0],
            "schema": {"openAPIV3Schema": schema},
            "subresources": {"status": {}} if kind.status else {},
        }
        for version in kind.versions
    ]
    names = {"kind": kind.kind, "plural": kind.plural, "shortNames": kind.short}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": metadata,
        "spec": {"group": group, "scope": kind.scope, "names": names, "versions": versions},
    }
