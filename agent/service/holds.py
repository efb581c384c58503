"""What keeps an app from being synced for now, as opposed to what makes a sync fail."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from cede.agent.apps.target import Target
from cede.agent.apps.workspace import Prepared
from cede.agent.service.suspension import Suspension, suspension_of
from cede.config.apps.application import Application
from cede.config.apps.windows import Window, blocking, parse_windows
from cede.config.errors import CedeError, ConfigError
from cede.config.manifest import Document, ObjectKey

if TYPE_CHECKING:
    from cede.agent.planning.status import AppStatus


class Windows:
    """By project. An app whose project was not given has none, and one with a broken window is held."""

    def __init__(self, projects: Iterable[Document] = ()) -> None:
        self._by_project: dict[str, tuple[Window, ...] | str] = {}
        for project in reversed(list(projects)):
            name = ObjectKey.of(project.manifest).name
            try:
                self._by_project[name] = parse_windows(project)
            except ConfigError as error:
                self._by_project[name] = f"a sync window cannot be read: {error}"

    def holds(
        self, app: Application, now: float, *, manual: bool = False, running: bool = False
    ) -> list[str]:
        windows = self._by_project.get(app.project, ())
        if isinstance(windows, str):
            return [windows]
        return [str(window) for window in blocking(windows, app, now, manual=manual, running=running)]


def standing_holds(app: Application | None, suspension: Suspension | None) -> list[str]:
    """Those that last until someone lifts them."""
    skipped = ["it has the annotation skip-reconcile"] if app and app.skip_reconcile else []
    return [str(suspension), *skipped] if suspension else skipped


def check_manual_sync(prepared: Prepared, windows: Windows) -> list[str]:
    """Raises if a window forbids it. A suspension binds only agents, and gives a warning."""
    app, target = prepared.app, prepared.target
    if holds := windows.holds(app, target.clock(), manual=True):
        hint = "Wait, or give the window `manualSync: true`. Nothing was changed."
        raise CedeError(holds[0], where=f"project {app.project}", hint=hint)
    if suspension := suspension_of(target, app.name):
        return [
            f"the app is {suspension}. This sync goes ahead; `cede resume {app.name}` lets agents sync it"
        ]
    return []


def with_holds(
    status: "AppStatus", target: Target, app: Application | None = None, windows: Windows | None = None
) -> "AppStatus":
    suspension = suspension_of(target, status.name)
    closed = windows.holds(app, target.clock()) if app and windows else []
    return replace(
        status, suspended=suspension is not None, holds=(*standing_holds(app, suspension), *closed)
    )
