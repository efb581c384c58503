"""The API server's refusals, sorted by what a caller can do about them."""

from cede.config.errors import ClusterError


class Unreachable(ClusterError):
    """No answer, or one that says the server is unwell. A write may still have taken effect."""


class ApiError(ClusterError):
    def __init__(self, what: str, *, status: int = 0, where: object = "", hint: str = "") -> None:
        super().__init__(what, where=where, hint=hint)
        self.status = status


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
    """The request itself is at fault, so sending it again will not help."""


_BY_STATUS = {401: Unauthorized, 404: NotFound, 409: Conflict, 410: Gone}
# The server reports these mistakes in a manifest as HTTP 500.
_USER_MISTAKES = (
    "failed to create typed patch object",
    "failed to convert new object",
    "failed calling webhook",
)


def refusal(status: int, message: str, where: object) -> ClusterError:
    if status == 401:
        hint = "Log in again, or check the user in your kubeconfig."
        return Unauthorized("the cluster rejected the credentials", status=status, where=where, hint=hint)
    if status == 403 and " cannot " in message and "User " in message:
        what = message.partition(" is forbidden: ")[2] or message
        hint = "Grant that permission, or use other credentials."
        return Forbidden(what, status=status, where=where, hint=hint)
    if is_transient(status, message):
        return Unreachable(
            f"the API server answered {status}: {message}", where=where, hint="Try again later."
        )
    return _BY_STATUS.get(status, Invalid)(message, status=status, where=where)


def is_transient(status: int, message: str) -> bool:
    return status == 429 or (status >= 500 and not any(mistake in message for mistake in _USER_MISTAKES))
