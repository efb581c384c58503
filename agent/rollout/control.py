"""What a user can ask of a Rollout, as the patches that Argo's kubectl plugin sends.

So they work on a Rollout that another controller drives, too. Each returns a sentence for the user.
"""

from collections.abc import Callable
from math import ceil
from typing import NamedTuple

from cede.agent.clock import timestamp
from cede.agent.cluster.client import Cluster
from cede.agent.cluster.errors import Conflict
from cede.agent.rollout.argo_status import INCONCLUSIVE_PAUSE
from cede.config.errors import CedeError
from cede.config.manifest import Manifest, ObjectKey, dig

MANAGER = "cede-cli"
_TRIES = 20


class _Request(NamedTuple):
    said: str
    status: Manifest | None = None
    spec: Manifest | None = None


def require(cluster: Cluster, key: ObjectKey) -> Manifest:
    rollout = cluster.get(key)
    if rollout is None:
        others = sorted(each["metadata"]["name"] for each in cluster.list(*key.group_kind, key.namespace))
        hint = (
            f"The Rollouts there are: {', '.join(others[:10])}." if others else "Name its namespace with -n."
        )
        raise CedeError("it does not exist", where=key, hint=hint)
    return rollout


def promote(cluster: Cluster, key: ObjectKey, *, full: bool = False) -> str:
    steps_seen = set()

    def one_step(rollout: Manifest) -> _Request:
        # A conflict may come from our own write, whose answer was lost. Asking again would skip a step.
        steps_seen.add(dig(rollout, "status", "currentStepIndex"))
        return _promote(rollout) if len(steps_seen) == 1 else _Request("has moved on from that step")

    return _send(cluster, key, _promote_fully if full else one_step)


def abort(cluster: Cluster, key: ObjectKey) -> str:
    def request(rollout: Manifest) -> _Request:
        if dig(rollout, "status", "abort"):
            return _Request("was aborted already")
        _require_update(rollout, "abort")
        return _Request("aborted", {"abort": True})

    return _send(cluster, key, request)


def retry(cluster: Cluster, key: ObjectKey) -> str:
    def request(rollout: Manifest) -> _Request:
        if not dig(rollout, "status", "abort"):
            raise CedeError("it has not been aborted, so there is nothing to retry", where=key)
        return _Request("retried", {"abort": False})

    return _send(cluster, key, request)


def pause(cluster: Cluster, key: ObjectKey) -> str:
    return _send(cluster, key, lambda _: _Request("paused", spec={"paused": True}))


def restart(cluster: Cluster, key: ObjectKey, now: float) -> str:
    # Creation times are in whole seconds: round up to include the pods of this one.
    return _send(cluster, key, lambda _: _Request("restarting", spec={"restartAt": timestamp(ceil(now))}))


def _require_update(rollout: Manifest, verb: str) -> None:
    stable, current = (dig(rollout, "status", field) for field in ("stableRS", "currentPodHash"))
    if not stable or stable == current:
        why = "no update is in progress" if stable else "it has no stable revision yet"
        hint = "To go back to an earlier revision, revert the commit." if verb == "abort" and stable else ""
        raise CedeError(f"{why}, so there is nothing to {verb}", where=ObjectKey.of(rollout), hint=hint)


def _unpause(rollout: Manifest) -> Manifest | None:
    return {"paused": False} if dig(rollout, "spec", "paused") else None


def _promote_fully(rollout: Manifest) -> _Request:
    if not _unpause(rollout):
        _require_update(rollout, "promote")
    return _Request("promoted fully", {"promoteFull": True}, _unpause(rollout))


def _promote(rollout: Manifest) -> _Request:
    status, unpause = rollout.get("status") or {}, _unpause(rollout)
    reasons = [each.get("reason") for each in status.get("pauseConditions") or ()]
    steps = dig(rollout, "spec", "strategy", "canary", "steps", default=())
    following = min(dig(status, "currentStepIndex", default=0) + 1, len(steps))
    step_run = dig(status, "canary", "currentStepAnalysisRunStatus", "status")
    if INCONCLUSIVE_PAUSE in reasons and step_run == "Inconclusive":
        patch = {"pauseConditions": None, "controllerPause": False, "currentStepIndex": following}
        return _Request("promoted", patch, unpause)
    if reasons:
        return _Request("promoted", {"pauseConditions": None}, unpause)
    if unpause:  # Unlike the plugin, do not skip a step as well.
        return _Request("resumed", spec=unpause)
    _require_update(rollout, "promote")
    if status.get("abort"):
        hint = "Use `retry` to run its steps again, or `promote --full` to skip them."
        raise CedeError("it has been aborted", where=ObjectKey.of(rollout), hint=hint)
    if status.get("controllerPause"):
        return _Request("was promoted already")
    if not steps:
        hint = "Use `promote --full` to skip what remains."
        raise CedeError("it is not paused", where=ObjectKey.of(rollout), hint=hint)
    return _Request(f"promoted past step {following}", {"currentStepIndex": following})


def _send(cluster: Cluster, key: ObjectKey, ask: Callable[[Manifest], _Request]) -> str:
    for _ in range(_TRIES):
        rollout = require(cluster, key)
        request = ask(rollout)
        try:
            if request.status:  # Guarded: the request was worked out from this very status.
                guard = {"resourceVersion": rollout["metadata"]["resourceVersion"]}
                cluster.patch(
                    key, {"metadata": guard, "status": request.status}, MANAGER, subresource="status"
                )
        except Conflict:
            continue
        if request.spec:
            cluster.patch(key, {"spec": request.spec}, MANAGER)
        return f"{key} {request.said}"
    raise CedeError("its status keeps changing", where=key, hint="Try again.")
