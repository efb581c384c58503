"""The API server's refusals, sorted by what a caller can do about them, and never by their wording."""

import msgspec

from cede.config.errors import ClusterError


class StatusCause(msgspec.Struct, frozen=True):
    reason: str = ""
    field: str = ""


class StatusDetails(msgspec.Struct, frozen=True):
    name: str = ""
    causes: tuple[StatusCause, ...] = ()


class Status(msgspec.Struct, frozen=True):
    """The body of a refusal."""

    code: int = 500
    message: str = ""
    reason: str = ""
    details: StatusDetails = StatusDetails()


class Unreachable(ClusterError):
    """No answer, or one that says the server is unwell. A write may still have taken effect."""


class ApiError(ClusterError):
    def __init__(self, what: str, *, status: int = 0, where: object = "", hint: str = "") -> None:
        super().__init__(what, where=where, hint=hint)
        self.status = status
        self.answer = Status(status)


class Unauthorized(ApiError):
    """The credentials were not accepted."""


class Forbidden(ApiError):
    """RBAC does not allow the request. Refusals by admission are `Invalid`."""


class NotFound(ApiError):
    """The object, its namespace or its kind does not exist."""


class Conflict(ApiError):
    """The object is no longer the one that was read: read it again."""


class Gone(ApiError):
    """A watch or list is too old to go on: list again."""


class Invalid(ApiError):
    """The server works, and will not take this object."""


class Unavailable(Invalid):
    """Something that must admit the object, such as a webhook, is down. Other objects may get through."""


class Unmergeable(Invalid):
    """Server-side apply cannot handle the object. A create or an update still may."""


def may_pass(error: BaseException | None) -> bool:
    """Whether the same request may succeed later, with nothing mended in Git."""
    return isinstance(error, Unreachable | Unavailable)


_BY_STATUS = {403: Forbidden, 404: NotFound, 409: Conflict, 410: Gone}


def refusal(answer: Status, where: object, kind: type[ApiError] | None = None) -> ClusterError:
    """`kind` is given where the status alone would mislead."""
    status, what, hint = answer.code, answer.message, ""
    if status == 401:
        hint = "Log in again, or check the user in your kubeconfig."
        return Unauthorized("the cluster rejected the credentials", status=status, where=where, hint=hint)
    if kind is None and (status in (408, 429) or status >= 500):
        return Unreachable(f"the API server answered {status}: {what}", where=where, hint="Try again later.")
    kind = kind or _BY_STATUS.get(status, Invalid)
    if kind is Forbidden:
        what = what.partition(" is forbidden: ")[2] or what
        hint = "Grant that permission, or use other credentials."
    error = kind(what, status=status, where=where, hint=hint)
    error.answer = answer
    return error
