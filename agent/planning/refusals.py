"""Turns the API server's refusal of an object into an error that says what to do."""

from cede.agent.apps.desired import Wanted
from cede.agent.cluster.errors import Invalid, may_pass
from cede.config.errors import CedeError
from cede.config.manifest import Manifest
from cede.config.secrets import scrub

_IMMUTABLE = (
    "field is immutable",
    "is immutable",
    "may not change once set",
    "are forbidden",
    "cannot change roleRef",
)
_LONGEST = 600  # The server quotes a whole pod template when it refuses to change one.


def is_immutable(error: CedeError) -> bool:
    return isinstance(error, Invalid) and any(phrase in error.what for phrase in _IMMUTABLE)


def explained(error: CedeError, wanted: Wanted, live: Manifest | None) -> CedeError:
    what = scrub(error.what, wanted.manifest, live)
    if not isinstance(error, Invalid):
        error.what = what
        return error
    if len(what) > _LONGEST:
        what = f"{what[: _LONGEST // 2]} ... {what[-_LONGEST // 3 :]}"
    hint = "Try again later." if may_pass(error) else f"Correct {wanted.origin}."
    if is_immutable(error):
        hint = (
            f"Undo the edit in {wanted.origin}, rename the object, or let cede delete and recreate it "
            "with the annotation `argocd.argoproj.io/sync-options: Force=true`."
        )
    return type(error)(what, status=error.status, where=wanted.key, hint=hint)
