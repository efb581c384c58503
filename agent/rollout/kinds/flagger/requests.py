"""What a user can ask of a Canary that cede runs. The schema has no field for it, so it is an annotation."""

from cede.agent.rollout.core.state import State, is_driven
from cede.agent.rollout.kinds.protocol import Request
from cede.config.errors import CedeError, UnsupportedError
from cede.config.manifest import Manifest, ObjectKey, dig

_SAID = {"promote": "promoted", "promote-full": "promoted fully", "abort": "aborted", "retry": "retried"}


def request(canary: Manifest, verb: str, upcoming: str, state: State) -> Request:
    key = ObjectKey.of(canary)
    if verb == "pause":
        return Request("paused", spec={"suspend": True})
    if verb not in _SAID:
        hint = "Use `kubectl rollout restart` on its Deployment, which starts a canary."
        raise UnsupportedError(f"cede cannot {verb} a Canary", where=key, hint=hint)
    resume = {"suspend": False} if verb.startswith("promote") and dig(canary, "spec", "suspend") else None
    if resume and (verb == "promote" or not is_driven(canary)):
        return Request("resumed", spec=resume)
    if not is_driven(canary):
        hint = "Flagger takes such requests through its gate and rollback webhooks."
        raise CedeError("cede is not running it", where=key, hint=hint)
    if upcoming:
        state = State(state.stable, upcoming)
    if verb == "retry" and not state.aborted:
        raise CedeError("it has not been aborted, so there is nothing to retry", where=key)
    if verb == "promote" and state.aborted:
        hint = "Use `retry` to run its steps again, or `promote --full` to skip them."
        raise CedeError("it has been aborted", where=key, hint=hint)
    if state.stable in ("", state.target) and not resume:
        raise CedeError("no update is in progress", where=key)
    return Request(_SAID[verb], spec=resume, note=f"{verb} {state.target}")
