"""`status.currentStepHash`. Argo Rollouts restarts the steps, and lifts an abort, on any but its own."""

from typing import Any

import msgspec

from cede.config.manifest import Manifest, dig
from cede.config.rollouts.steps import steps_id

# It hashes the steps as Go prints them: fields in the order of its types, and without the empty ones.
_FIELDS = (
    *("setWeight", "pause", "analysis", "setCanaryScale", "setHeaderRoute", "setMirrorRoute", "duration"),
    *("weight", "replicas", "matchTrafficWeight", "name", "match", "percentage", "method", "path", "headers"),
    *("headerName", "headerValue", "exact", "prefix", "regex", "templates", "args", "dryRun"),
    *("measurementRetention", "analysisRunMetadata", "templateName", "clusterScope", "value", "valueFrom"),
    *("podTemplateHashValue", "fieldRef", "fieldPath", "metricName", "limit", "labels", "annotations"),
)
_MAPS = ("headers", "labels", "annotations")
_ESCAPES = {ord(each): f"\\u{ord(each):04x}" for each in "<>&\u2028\u2029"}


def step_hash(rollout: Manifest) -> str:
    """Empty for a blue-green Rollout."""
    if (canary := dig(rollout, "spec", "strategy", "canary")) is None:
        return ""
    printed = msgspec.json.encode(_as_go_has(canary.get("steps") or None)).decode()
    return steps_id(msgspec.Raw(printed.translate(_ESCAPES)))


def _as_go_has(tree: Any, field: str = "") -> Any:
    if isinstance(tree, list):
        return [_as_go_has(each) for each in tree]
    if not isinstance(tree, dict):
        return tree
    if field in _MAPS:
        return {name: _as_go_has(tree[name]) for name in sorted(tree)}
    return {name: _as_go_has(tree[name], name) for name in _FIELDS if not _is_empty(name, tree.get(name))}


def _is_empty(field: str, value: Any) -> bool:
    return not value if field in (*_MAPS, "matchTrafficWeight") else value in (None, "", [])
