"""What keeps an app from being synced for now, as opposed to what makes a sync fail."""

from collections.abc import Iterable

from cede.config.application import Application
from cede.config.errors import CedeError, ConfigError
from cede.config.manifest import Document, ObjectKey
from cede.config.windows import Window, blocking, parse_windows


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

    def check_manual(self, app: Application, now: float) -> None:
        if holds := self.holds(app, now, manual=True):
            hint = "Wait for it, or give the window `manualSync: true`. Nothing was changed."
            raise CedeError(holds[0], where=f"project {app.project}", hint=hint)
