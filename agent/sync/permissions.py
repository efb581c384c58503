"""Asks RBAC about every write of a plan before the first one, so that a sync is not left half done."""

from cede.agent.cluster.discovery import Resource
from cede.agent.cluster.errors import Forbidden
from cede.agent.sync.plan import Plan
from cede.config.manifest import ObjectKey
from cede.config.names import DRIVEN_KINDS
from cede.diffing.results import Action

_EVERYTHING = Resource("*", "", "", "*", namespaced=False)
_Need = tuple[str, str, str, str]  # Verb, group, kind and namespace.
_NAMED = 4


def require_permissions(plan: Plan, *, driving: bool) -> None:
    target = plan.prepared.target
    cluster = target.cluster
    for step in plan.applies:
        if isinstance(step.error, Forbidden):
            raise step.error
    if target.may_do_anything is None:
        target.may_do_anything = cluster.allows("*", _EVERYTHING)
    if target.may_do_anything:
        return

    def lacks(need: _Need) -> str:
        verb, group, kind, namespace = need
        resource = cluster.discovery.find(group, kind)
        if resource is None or cluster.allows(verb, resource, namespace):
            return ""
        return f"{verb} {resource.plural}" + (f" in {namespace}" if namespace else "")

    if missing := [text for text in target.pool.map(lacks, sorted(_needs(plan, driving))) if text]:
        listing = ", ".join(missing[:_NAMED]) + (
            f" and {len(missing) - _NAMED} more" if missing[_NAMED:] else ""
        )
        hint = "Grant that, or use other credentials. Nothing was written."
        raise Forbidden(
            f"these credentials may not {listing}", status=403, where=f"app {plan.record.app}", hint=hint
        )


def _needs(plan: Plan, driving: bool) -> set[_Need]:
    target = plan.prepared.target
    state = target.settings.state_namespace

    def need(key: ObjectKey, *verbs: str) -> set[_Need]:
        return {(verb, key.group, key.kind, key.namespace) for verb in verbs}

    needs = need(ObjectKey("", "ConfigMap", state, ""), "create", "update")
    needs |= need(ObjectKey("coordination.k8s.io", "Lease", state, ""), "get", "create", "update")
    if target.lacks_state_namespace():
        needs |= need(ObjectKey("", "Namespace", "", ""), "create")
    for step in plan.writes:
        verbs = {Action.CREATE: ["create"], Action.REPLACE: ["create", "delete"]}.get(step.diff.action, [])
        needs |= need(step.key, "patch", *verbs)
        if driving and step.key.group_kind in DRIVEN_KINDS:
            needs |= need(ObjectKey("apps", "ReplicaSet", step.key.namespace, ""), "list", "create", "patch")
    for hook in plan.hooks:
        needs |= need(hook.key, "get", "create", "patch", "delete")
    for removal in plan.deletions:
        needs |= need(removal.entry.key, "delete")
    return needs
