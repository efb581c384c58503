"""What a user can ask of a Canary that cede runs. The schema has no field for it, so it is an annotation."""

from cede.agent.cluster.client import Cluster
from cede.agent.rollout.control import MANAGER, require
from cede.agent.rollout.state import stored_state
from cede.config.errors import CedeError, UnsupportedError
from cede.config.manifest import ObjectKey, dig

REQUEST_ANNOTATION = "cede.dev/request"  # A verb, and the revision that it is about.
_SAID = {"promote": "promoted", "promote-full": "promoted fully", "abort": "aborted", "retry": "retried"}


def ask(cluster: Cluster, key: ObjectKey, verb: str) -> str:
    """Returns a sentence for the user."""
    canary = require(cluster, key)
    if verb == "pause":
        cluster.patch(key, {"spec": {"suspend": True}}, MANAGER)
        return f"{key} paused"
    if verb not in _SAID:
        hint = "Use `kubectl rollout restart` on its Deployment, which starts a canary."
        raise UnsupportedError(f"cede cannot {verb} a Canary", where=key, hint=hint)
    resuming = verb.startswith("promote") and dig(canary, "spec", "suspend")
    if resuming:
        cluster.patch(key, {"spec": {"suspend": False}}, MANAGER)
        if verb == "promote":
            return f"{key} resumed"
    state = stored_state(canary)
    if state is None:
        hint = "Flagger takes such requests through its gate and rollback webhooks."
        raise CedeError("cede is not running it", where=key, hint=hint)
    if verb == "retry" and not state.aborted:
        raise CedeError("it has not been aborted, so there is nothing to retry", where=key)
    if verb == "promote" and state.aborted:
        hint = "Use `retry` to run its steps again, or `promote --full` to skip them."
        raise CedeError("it has been aborted", where=key, hint=hint)
    if state.stable in ("", state.target) and not resuming:
        raise CedeError("no update is in progress", where=key)
    cluster.patch(key, {"metadata": {"annotations": {REQUEST_ANNOTATION: f"{verb} {state.target}"}}}, MANAGER)
    return f"{key} {_SAID[verb]}"
