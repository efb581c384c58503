"""What the API server's refusal of an object means, and an error that says what to do about it."""

from cede.agent.apps.desired import Wanted
from cede.agent.kube.client import Cluster
from cede.agent.kube.errors import ApiError, Conflict, Forbidden, Invalid, may_pass
from cede.config.errors import CedeError
from cede.config.manifest import Manifest, ObjectKey, clone, dig
from cede.config.names import SYNC_MANAGER
from cede.config.secrets import scrub

_LONGEST = 600  # The server quotes a whole pod template when it refuses to change one.


class Immutable(Invalid):
    """The object is valid, but the live one cannot be changed into it."""


def require_recreation(
    error: Invalid, cluster: Cluster, sent: Manifest, live: Manifest, *, allowed: bool
) -> None:
    """Returns only if deleting `live` is the way past `error`, and that is `allowed`."""
    causes = error.answer.details.causes
    if error.status != 422 or not causes or not all(cause.field for cause in causes):
        raise error  # Validation blames fields. A policy's denial does not.
    try:
        check_creatable(cluster, sent, live)
    except (Invalid, Forbidden) as refusal:
        raise (refusal if allowed else error) from None
    if not allowed:
        raise Immutable(error.what, status=error.status)


def check_creatable(cluster: Cluster, sent: Manifest, live: Manifest) -> None:
    """For an object that is to be deleted first. The server admits it before it finds the name taken."""
    try:
        cluster.create(_without_held_ports(sent, live), SYNC_MANAGER, dry_run=True)
    except (Conflict, Invalid) as error:
        if error.answer.reason != "AlreadyExists" and not _is_over_count(error, cluster, ObjectKey.of(sent)):
            raise


def _without_held_ports(sent: Manifest, live: Manifest) -> Manifest:
    """A Service's node ports are taken only until the old one has gone."""
    if ObjectKey.of(sent).group_kind != ("", "Service"):
        return sent
    sent, old = clone(sent), live["spec"]
    held = [old.get("healthCheckNodePort"), *(port.get("nodePort") for port in old.get("ports", ()))]
    for part in (dig(sent, "spec", default={}), *dig(sent, "spec", "ports", default=())):
        for name in ("nodePort", "healthCheckNodePort"):
            if part.get(name) in held:
                part.pop(name, None)
    return sent


def _is_over_count(error: ApiError, cluster: Cluster, key: ObjectKey) -> bool:
    """Whether a quota refused it for want of the place that the old object will free."""
    details, resource = error.answer.details, cluster.discovery.find(key.group, key.kind)
    if error.status != 403 or not details.name or details.causes or not (resource and key.namespace):
        return False
    return any(
        name.removeprefix("count/").partition(".")[0] == resource.plural
        and limit == dig(quota, "status", "used", name)
        for quota in cluster.list("", "ResourceQuota", key.namespace)
        for name, limit in dig(quota, "status", "hard", default={}).items()
    )


def explained(error: CedeError, wanted: Wanted, live: Manifest | None) -> CedeError:
    what = scrub(error.what, wanted.manifest, live)
    if not isinstance(error, Invalid):
        error.what = what
        return error
    if len(what) > _LONGEST:
        what = f"{what[: _LONGEST // 2]} ... {what[-_LONGEST // 3 :]}"
    hint = "Try again later." if may_pass(error) else f"Correct {wanted.origin}."
    if isinstance(error, Immutable):
        hint = (
            f"Undo the edit in {wanted.origin}, rename the object, or let cede delete and recreate it "
            "with the annotation `argocd.argoproj.io/sync-options: Force=true`."
        )
    return type(error)(what, status=error.status, where=wanted.key, hint=hint)
