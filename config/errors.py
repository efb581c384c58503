"""The errors that users see: what went wrong, where, and what to do about it."""


class CedeError(Exception):
    """Printed as a line or two, never as a traceback. It must not quote a Secret's value."""

    def __init__(self, what: str, *, where: object = "", hint: str = "") -> None:
        self.what = what
        self.where = str(where)
        self.hint = hint
        super().__init__(what)

    def __str__(self) -> str:
        headline = f"{self.where}: {self.what}" if self.where else self.what
        return f"{headline}\n  {self.hint}" if self.hint else headline


class ConfigError(CedeError):
    """A manifest, Application, rule or flag that cannot be understood."""


class UnsupportedError(ConfigError):
    """Valid input that asks for something cede does not do. The message names the feature."""


class SourceError(CedeError):
    """A repository could not be fetched or rendered."""


class MissingPathError(SourceError):
    """The commit has no such folder."""


class RouteError(CedeError):
    """A route cannot carry the traffic that a rollout asks of it."""


class ClusterError(CedeError):
    """The cluster could not be reached, or refused a request."""


def explain(error: BaseException) -> str:
    """An unforeseen error's own text is left out, because it may quote a Secret."""
    if isinstance(error, CedeError | OSError):
        return str(error)
    import traceback

    frames = traceback.extract_tb(error.__traceback__)[-4:]
    places = " < ".join(f"{frame.filename.rpartition('/')[2]}:{frame.lineno}" for frame in reversed(frames))
    return f"cede failed unexpectedly ({type(error).__name__} at {places})"
