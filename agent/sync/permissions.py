"""Asks RBAC about every write of a plan before the first one, so that a sync is not left half done."""

from contextlib import suppress
from math import inf

from cede.agent.apps.confining import routes_named_by
from cede.agent.apps.target import Target
from cede.agent.kube.client import Cluster
from cede.agent.kube.discovery import Resource
from cede.agent.kube.errors import Forbidden
from cede.agent.plan.plan import Plan
from cede.config.manifest import ObjectKey
from cede.config.names import DRIVEN_KINDS
from cede.diffing.reports.wording import first_few
from cede.diffing.results import Action

_EVERYTHING = Resource("*", "", "", "*", namespaced=False)
_Need = tuple[str, str, str, str]  # Verb, group, kind and namespace.
_NAMED = 4
_BELIEVED_FOR = 30.0  # So that the apps of one commit share each answer. A refusal is never kept.


def require_permissions(plan: Plan, target: Target, *, driving: bool) -> None:
    cluster = target.cluster
    for step in plan.applies:
        if isinstance(step.error, Forbidden):
            raise step.error
    if user := plan.rendered.user:
        _require(
            plan, target, cluster.impersonating(user), _object_needs(plan) | _route_needs(plan, target), user
        )
    if target.may_do_anything is None:
        target.may_do_anything = cluster.allows("*", _EVERYTHING)
    if not target.may_do_anything:
        needs = _own_needs(plan, target, driving) | (set() if user else _object_needs(plan))
        _require(plan, target, cluster, needs, "these credentials")


def _require(plan: Plan, target: Target, cluster: Cluster, needs: set[_Need], who: str) -> None:
    now = target.clock()

    def lacks(need: _Need) -> str:
        verb, group, kind, namespace = need
        resource = cluster.discovery.find(group, kind)
        if resource is None:
            return ""
        if cluster.allows(verb, resource, namespace):
            target.granted[(who, *need)] = now
            return ""
        return f"{verb} {resource.plural}" + (f" in {namespace}" if namespace else "")

    unknown = [
        need for need in needs if not 0 <= now - target.granted.get((who, *need), -inf) < _BELIEVED_FOR
    ]
    if missing := [text for text in target.pool.map(lacks, sorted(unknown)) if text]:
        listing = first_few(missing, _NAMED)
        hint = "Grant that, or use other credentials. Nothing was written."
        raise Forbidden(f"{who} may not {listing}", status=403, where=f"app {plan.record.app}", hint=hint)


def _need(key: ObjectKey, *verbs: str) -> set[_Need]:
    return {(verb, key.group, key.kind, key.namespace) for verb in verbs}


def _own_needs(plan: Plan, target: Target, driving: bool) -> set[_Need]:
    state = target.settings.state_namespace
    needs = _need(ObjectKey("", "ConfigMap", state, ""), "create", "update")
    needs |= _need(ObjectKey("coordination.k8s.io", "Lease", state, ""), "get", "create", "update")
    with suppress(Forbidden):  # A confined cede may not look; its first write will tell.
        if not (plan.record.resource_version or target.cluster.get(ObjectKey("", "Namespace", "", state))):
            needs |= _need(ObjectKey("", "Namespace", "", ""), "create")
    for step in plan.writes:
        if driving and step.key.group_kind in DRIVEN_KINDS:
            needs |= _need(ObjectKey("apps", "ReplicaSet", step.key.namespace, ""), "list", "create", "patch")
    return needs


def _route_needs(plan: Plan, target: Target) -> set[_Need]:
    """The engine writes routes as cede, so an account's Rollout may name only those that it could write."""
    desired, get = plan.rendered.desired, target.cluster.get
    routes = [
        key for each in desired.objects.values() for key in routes_named_by(each.manifest, desired.over(get))
    ]
    return {need for key in routes for need in _need(key, "patch")}


def _object_needs(plan: Plan) -> set[_Need]:
    needs: set[_Need] = set()
    for step in plan.writes:
        verbs = {Action.CREATE: ["create"], Action.REPLACE: ["create", "delete"]}.get(step.diff.action, [])
        needs |= _need(step.key, "patch", *verbs)
    for hook in plan.hooks:
        needs |= _need(hook.wanted.key, "get", "create", "patch", "delete")
    for removal in plan.deletions:
        needs |= _need(removal.entry.key, "delete")
    return needs
