"""The agent's apps, those that they define included, and what Git last said of each.

Every replica renders every app, because pruning has to know what the other apps want.
"""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from cede.agent.apps.fleet import Fleet, child_apps, repositories_of
from cede.agent.apps.workspace import LastRender, Prepared, Workspace
from cede.agent.service.pacing import AFTER_TROUBLE, Attempts
from cede.agent.sources.renderer import Commit
from cede.config.apps.application import Application
from cede.config.apps.schedules import own_schedule
from cede.config.errors import CedeError, ClusterError, ConfigError
from cede.config.manifest import Document, ObjectKey


@dataclass(frozen=True)
class Look:
    """The outcome of asking an app's repositories for their commits."""

    began: float
    commits: tuple[Commit, ...] | CedeError


@dataclass
class Listed:
    """A change to the Application makes a new one of these."""

    app: Application
    latest: Look | None = None
    due: bool = False  # `latest` came from a run of this app's own, so it is to be acted on.
    rendered: tuple[object, Prepared | CedeError] | None = None  # With the commits that it was asked for.
    current: Prepared | None = None  # What syncs work from. A commit that does not render leaves it.
    as_of: float = 0.0  # When `current` was last known to be Git's newest.
    error: str = ""
    outage: Attempts | None = None  # While it is the cluster's fault that the app does not render.
    last: LastRender = field(default_factory=LastRender)
    rendering: threading.Lock = field(default_factory=threading.Lock)


class Catalog:
    def __init__(self, workspace: Workspace, on_change: Callable[[], None]) -> None:
        """`on_change` is called when the apps or the projects have changed."""
        self.workspace = workspace
        self.apps: dict[str, Listed] = {}  # Replaced as a whole, so it may be read without the lock.
        self.projects: tuple[Document, ...] = ()
        self._on_change = on_change
        self._given: tuple[Sequence[Application], Sequence[Document]] = (), ()
        self._defined: dict[str, tuple[list[Application], list[Document]]] = {}  # By the defining app.
        self._wanted: dict[ObjectKey, tuple[str, ...]] = {}
        self._indexed: dict[str, Prepared] = {}
        self._lock = threading.Lock()

    def give(self, apps: Sequence[Application], projects: Sequence[Document], *, afresh: bool) -> None:
        """`afresh` has even unchanged apps rendered again."""
        with self._lock:
            self._given = apps, projects
            self._rebuild({} if afresh else self.apps)

    def note(self, listed: Listed, look: Look, *, due: bool) -> bool:
        """Returns whether there is anything to render or to act on."""
        before, listed.latest = listed.latest, look
        if not due:
            return before is None or before.commits != look.commits
        if listed.current and listed.current.rendering.commits == look.commits and not listed.error:
            listed.as_of = look.began
            return False
        if (rendered := listed.rendered) and isinstance(rendered[1], CedeError):
            listed.rendered = None  # It may have been a passing fault.
        listed.due = True
        return True

    def advance(self, listed: Listed) -> None:
        """Render what is outstanding, and make it the version to sync if a run has asked for that."""
        due, listed.due = listed.due, False
        if listed.outage and listed.outage.retry_at <= time.time():  # The next run may be a day away.
            due, listed.rendered = True, None
        look, outcome = listed.latest, self.newest(listed)
        if not due or look is None or outcome is None:
            return
        listed.outage = (listed.outage or Attempts()) if isinstance(outcome, ClusterError) else None
        if listed.outage:
            listed.outage.fail(AFTER_TROUBLE, time.time())
        try:
            if isinstance(outcome, CedeError):
                listed.error = str(outcome)
            else:
                self._define(listed, outcome)
                listed.current, listed.as_of, listed.error = outcome, look.began, ""
        except CedeError as error:
            listed.error = str(error)

    def newest(self, listed: Listed) -> Prepared | CedeError | None:
        """The app at the last commits fetched. This never waits for a remote."""
        with listed.rendering:
            look, rendered = listed.latest, listed.rendered
            if look is None or isinstance(look.commits, CedeError):
                return look.commits if look and isinstance(look.commits, CedeError) else None
            if rendered is None or rendered[0] != look.commits:
                rendered = listed.rendered = look.commits, self._prepare(listed)
            return rendered[1]

    def wanting(self, key: ObjectKey) -> tuple[str, ...]:
        return self._wanted.get(key, ())

    def may_share_objects(self, name: str, prepared: Prepared) -> bool:
        """False for an app that is known to deploy to another cluster alone. This makes no request."""
        listed = self.apps.get(name)
        if listed is None or name in self._defined:  # The apps that it defines may deploy anywhere.
            return True
        try:
            target = self.workspace.target(listed.app)
        except CedeError:
            return True
        return target.cluster.context.server == prepared.target.cluster.context.server

    def _prepare(self, listed: Listed) -> Prepared | CedeError:
        try:
            prepared = self.workspace.prepare(listed.app, fetched_after=0, last=listed.last)
        except CedeError as error:
            return error.with_traceback(None)
        if listed.current:
            # Identity is what tells a plan that an object has not changed, generated ones included.
            objects, before = prepared.desired.objects, listed.current.desired.objects
            new = ((key, each) for key, each in objects.items() if before.get(key, each) is not each)
            objects |= {key: before[key] for key, each in new if each.is_like(before[key])}
        prepared = replace(prepared, rendering=replace(prepared.rendering, documents=()))
        with self._lock:
            if self.apps.get(listed.app.name) is listed:
                self._index(listed.app.name, prepared)
        return prepared

    def _index(self, name: str, prepared: Prepared | None) -> None:
        before, after = _tracked(self._indexed.pop(name, None)), _tracked(prepared)
        for key in before - after:
            if rest := tuple(each for each in self._wanted.pop(key) if each != name):
                self._wanted[key] = rest
        for key in after - before:
            self._wanted[key] = (*self._wanted.get(key, ()), name)
        if prepared:
            self._indexed[name] = prepared

    def _define(self, listed: Listed, prepared: Prepared) -> None:
        parent = prepared.app.name
        projects = [each for each in prepared.desired.children if each.manifest["kind"] == "AppProject"]
        with self._lock:
            # The projects that children may name can have changed since the render.
            children = child_apps(listed.app, prepared.desired, self.workspace)
            mine = self._defined.get(parent, ([], []))
            for child in children:
                own_schedule(child)
                known = self.apps[child.name].app if child.name in self.apps else child
                differs = (known.sources, known.destination) != (child.sources, child.destination)
                if differs and child.name != parent and known not in mine[0]:
                    what = f"the app {child.name} is also defined at {known.origin}"
                    raise ConfigError(what, where=child.origin, hint="Rename or remove one.")
            if parent in self.apps and (children, projects) != mine:
                self._defined[parent] = children, projects
                self._rebuild(self.apps)

    def _rebuild(self, kept: dict[str, Listed]) -> None:
        """The first definition of a name wins, so those given outrank those from Git."""
        apps: dict[str, Listed] = {}
        pending, projects = list(self._given[0]), list(self._given[1])
        for app in pending:
            if app.name not in apps:
                known = kept.get(app.name)
                if known and _is_alike(known.app, app, parent=app.name in self._defined):
                    known.app, apps[app.name] = app, known
                else:
                    apps[app.name] = Listed(app)
                children, defined = self._defined.get(app.name, ((), ()))
                pending += children
                projects += defined
        for name in self.apps.keys() - apps.keys():
            self._index(name, None)
            self._defined.pop(name, None)
        self.apps, self.projects = apps, tuple(projects)
        self._on_change()


class FleetView(Fleet):
    """The catalog as one app's plan sees it. It waits for no render of another repository or cluster."""

    def __init__(self, catalog: Catalog, prepared: Prepared) -> None:
        super().__init__(catalog.workspace, ())
        self._catalog, self._subject = catalog, prepared

    def prepared(self, name: str) -> Prepared:
        return self._subject

    def prepare_all(self) -> None:
        self.broken_siblings(self._subject.app)

    def others_wanting(self, prepared: Prepared, key: ObjectKey) -> list[str]:
        def wants(name: str) -> bool:
            if not self._catalog.may_share_objects(name, prepared):
                return False
            outcome = self._newest(name)
            if not isinstance(outcome, Prepared):
                return True  # It did when it last rendered.
            same_cluster = outcome.target.cluster.context.server == prepared.target.cluster.context.server
            return same_cluster and key in outcome.desired.objects

        return [name for name in self._catalog.wanting(key) if name != prepared.app.name and wants(name)]

    def has_dropped(self, name: str, key: ObjectKey) -> bool:
        outcome = self._newest(name)
        return isinstance(outcome, Prepared) and key not in outcome.desired.objects

    def broken_siblings(self, app: Application) -> list[str]:
        shared = repositories_of(app)
        siblings = [name for name, each in self._catalog.apps.items() if repositories_of(each.app) & shared]
        near = (name for name in siblings if self._catalog.may_share_objects(name, self._subject))
        return [name for name in near if not isinstance(self._newest(name), Prepared)]

    def _newest(self, name: str) -> Prepared | CedeError | None:
        listed = self._catalog.apps.get(name)
        return self._catalog.newest(listed) if listed else None


def _is_alike(before: Application, after: Application, *, parent: bool) -> bool:
    """Whether they differ only in where they are written, and in projects that cannot concern them."""

    def meaning(app: Application) -> tuple[object, ...]:
        bound = app.confinement
        projects = [
            [(each.name, each.spec, each.refused) for each in some]
            for some in (bound.projects, bound.known if parent else ())
        ]
        placeless = replace(
            app,
            origin=after.origin,
            notes=(),
            options=replace(app.options, notes=()),
            ignore_rules=tuple(replace(rule, label="") for rule in app.ignore_rules),
            confinement=replace(bound, projects=(), known=()),
        )
        return placeless, projects

    return before == after or meaning(before) == meaning(after)


def _tracked(prepared: Prepared | None) -> set[ObjectKey]:
    return {key for key, each in prepared.desired.objects.items() if each.tracked} if prepared else set()
