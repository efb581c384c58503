"""What a user can ask of a Rollout, as the patches that Argo's kubectl plugin sends.

So they work on a Rollout that another controller drives, too.
"""

from math import ceil

from cede.agent.kube.clock import timestamp
from cede.agent.rollout.kinds.argo.status import INCONCLUSIVE_PAUSE
from cede.agent.rollout.kinds.protocol import Request
from cede.config.errors import CedeError
from cede.config.manifest import Manifest, ObjectKey, dig

_SAID = {"abort": "aborted", "promote": "promoted", "promote-full": "promoted fully"}


def request(rollout: Manifest, verb: str, upcoming: str, now: float) -> Request:
    aborted, unpause = dig(rollout, "status", "abort"), _unpause(rollout)
    if upcoming and verb in _SAID and not (verb == "promote" and unpause):
        # The status is still about the update before.
        return Request(_SAID[verb], spec=None if verb == "abort" else unpause, note=f"{verb} {upcoming}")
    match verb:
        case "pause":
            return Request("paused", spec={"paused": True})
        case "restart":  # Creation times are in whole seconds: round up to include the pods of this one.
            return Request("restarting", spec={"restartAt": timestamp(ceil(now))})
        case "retry" if aborted:
            return Request("retried", {"abort": False})
        case "retry":
            raise CedeError(
                "it has not been aborted, so there is nothing to retry", where=ObjectKey.of(rollout)
            )
        case "abort" if aborted:
            return Request("was aborted already")
        case "abort":
            _require_update(rollout, "abort")
            return Request("aborted", {"abort": True})
        case "promote-full":
            if not unpause:
                _require_update(rollout, "promote")
            return Request("promoted fully", {"promoteFull": True}, unpause)
    return _promote(rollout)


def _require_update(rollout: Manifest, verb: str) -> None:
    stable, current = (dig(rollout, "status", field) for field in ("stableRS", "currentPodHash"))
    if not stable or stable == current:
        why = "no update is in progress" if stable else "it has no stable revision yet"
        hint = "To go back to an earlier revision, revert the commit." if verb == "abort" and stable else ""
        raise CedeError(f"{why}, so there is nothing to {verb}", where=ObjectKey.of(rollout), hint=hint)


def _unpause(rollout: Manifest) -> Manifest | None:
    return {"paused": False} if dig(rollout, "spec", "paused") else None


def _promote(rollout: Manifest) -> Request:
    status, unpause = rollout.get("status") or {}, _unpause(rollout)
    reasons = [each.get("reason") for each in status.get("pauseConditions") or ()]
    steps = dig(rollout, "spec", "strategy", "canary", "steps", default=())
    following = min(dig(status, "currentStepIndex", default=0) + 1, len(steps))
    step_run = dig(status, "canary", "currentStepAnalysisRunStatus", "status")
    if INCONCLUSIVE_PAUSE in reasons and step_run == "Inconclusive":
        patch = {"pauseConditions": None, "controllerPause": False, "currentStepIndex": following}
        return Request("promoted", patch, unpause)
    if reasons:
        return Request("promoted", {"pauseConditions": None}, unpause)
    if unpause:  # Unlike the plugin, do not skip a step as well.
        return Request("resumed", spec=unpause)
    _require_update(rollout, "promote")
    if status.get("abort"):
        hint = "Use `retry` to run its steps again, or `promote --full` to skip them."
        raise CedeError("it has been aborted", where=ObjectKey.of(rollout), hint=hint)
    if status.get("controllerPause"):
        return Request("was promoted already")
    if not steps:
        hint = "Use `promote --full` to skip what remains."
        raise CedeError("it is not paused", where=ObjectKey.of(rollout), hint=hint)
    return Request(f"promoted past step {following}", {"currentStepIndex": following})
