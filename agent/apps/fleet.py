"""The apps that cede was given, with those that their repositories define, and what each one wants."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cede.agent.apps.desired import Desired
from cede.agent.apps.ordering import wave_of
from cede.agent.apps.workspace import Prepared, Workspace
from cede.agent.sources.common.urls import Remote
from cede.config.apps.application import Application, parse_application
from cede.config.apps.projects import parse_project
from cede.config.errors import CedeError, ConfigError
from cede.config.manifest import Document, ObjectKey


class Fleet:
    """One look at Git: each repository is fetched once, and each app is rendered when it is first needed."""

    def __init__(
        self,
        workspace: Workspace,
        apps: Sequence[Application],
        *,
        local: Path | None = None,
        fetched_after: float | None = None,
        projects: Sequence[Document] = (),
    ) -> None:
        self.workspace = workspace
        self.projects = list(projects)  # AppProjects: those given, then those that apps define.
        self._given = apps
        self.apps = {app.name: app for app in apps}
        self.children: dict[str, list[str]] = defaultdict(list)
        self._local = local
        self._fetched_after = time.time() if fetched_after is None else fetched_after
        self._prepared: dict[str, Prepared | CedeError] = {}
        self._wanted: dict[tuple[str, ObjectKey], list[str]] = defaultdict(list)

    def refreshed(self) -> "Fleet":
        """A new look at Git, for the same apps."""
        fleet = Fleet(self.workspace, self._given, local=self._local)
        fleet.select([name for name in self._prepared if name in fleet.apps])
        return fleet

    def select(self, names: Sequence[str] = ()) -> list[Application]:
        """The named apps, or all, each followed by the apps that it defines."""
        if not set(names) <= self.apps.keys():
            self.prepare_all()
        if unknown := [name for name in names if name not in self.apps]:
            broken = [name for name, each in self._prepared.items() if isinstance(each, CedeError)]
            hint = f"The apps are: {', '.join(sorted(self.apps)[:20])}."
            hint += f" These could not be read, and may define it: {', '.join(broken[:5])}." if broken else ""
            raise ConfigError(f"there is no app {unknown[0]!r}", hint=hint)
        chosen: dict[str, Application] = {}
        pending = list(reversed(names or list(self.apps)))
        while pending:
            if (name := pending.pop()) not in chosen:
                chosen[name] = self.apps[name]
                self._outcome(name)
                pending += reversed(self.children[name])
        return list(chosen.values())

    def prepared(self, name: str) -> Prepared:
        if name not in self.apps:
            self.select([name])
        outcome = self._outcome(name)
        if isinstance(outcome, CedeError):
            raise outcome
        return outcome

    def prepare_all(self) -> None:
        while waiting := self.apps.keys() - self._prepared.keys():
            for name in sorted(waiting):
                self._outcome(name)

    def others_wanting(self, prepared: Prepared, key: ObjectKey) -> list[str]:
        """Among the apps rendered so far."""
        wanting = self._wanted.get((prepared.target.cluster.context.server, key), ())
        return [name for name in wanting if name != prepared.app.name]

    def has_dropped(self, name: str, key: ObjectKey) -> bool:
        """Whether that app's Git is known not to hold the object."""
        outcome = self._outcome(name) if name in self.apps else None
        return isinstance(outcome, Prepared) and key not in outcome.desired.objects

    def broken_siblings(self, app: Application) -> list[str]:
        """Apps of the same repository that cannot be rendered. An object may just have moved to one."""
        self.prepare_all()
        broken = [name for name, outcome in self._prepared.items() if isinstance(outcome, CedeError)]
        return [name for name in broken if repositories_of(self.apps[name]) & repositories_of(app)]

    def _outcome(self, name: str) -> Prepared | CedeError:
        if name not in self._prepared:
            try:
                self._prepared[name] = self._prepare(self.apps[name])
            except CedeError as error:
                self._prepared[name] = error
        return self._prepared[name]

    def _prepare(self, app: Application) -> Prepared:
        first = next(iter(self.apps.values()))
        local = self._local if repositories_of(app) & repositories_of(first) else None
        prepared = self.workspace.prepare(app, local=local, fetched_after=self._fetched_after)
        children = child_apps(app, prepared.desired, self.workspace)
        for child in children:
            known = self.apps.get(child.name, child)
            if child.name != app.name and (known.sources, known.destination) != (
                child.sources,
                child.destination,
            ):
                what = f"the app {child.name} is also defined at {known.origin}"
                raise ConfigError(what, where=child.origin, hint="Rename or remove one.")
        self.projects += [each for each in prepared.desired.children if each.manifest["kind"] == "AppProject"]
        self.children[app.name] = [child.name for child in children]
        self.apps |= {child.name: child for child in children if child.name not in self.apps}
        for key, wanted in prepared.desired.objects.items():
            if wanted.tracked:
                self._wanted[prepared.target.cluster.context.server, key].append(app.name)
        return prepared


def child_apps(parent: Application, desired: Desired, workspace: Workspace) -> list[Application]:
    """cede runs these itself. Stored in the cluster, they would set Argo CD to work on the same objects."""
    documents = [each for each in desired.children if each.manifest["kind"] == "Application"]
    documents.sort(key=lambda document: wave_of(document.manifest))
    apps = [_child(parent, document) for document in documents]
    projects = [parse_project(each) for each in desired.children if each.manifest["kind"] == "AppProject"]
    inherited = parent.confinement.for_children([source.repo_url for source in parent.sources], projects)
    rules = workspace.argocd.ignore_rules
    return [
        replace(app, ignore_rules=app.ignore_rules + rules, confinement=inherited.joining(app.project))
        for app in apps
    ]


def _child(parent: Application, document: Document) -> Application:
    child = parse_application(document)
    if _is_local(child) and not _is_local(parent):
        what = "an Application in a remote repository may not name a repository on cede's own disk"
        raise ConfigError(what, where=document.origin, hint="Give its URL.")
    return child


def _is_local(app: Application) -> bool:
    return any(Remote.parse(source.repo_url).scheme == "file" for source in app.sources if not source.chart)


def repositories_of(app: Application) -> set[str]:
    return {source.repo_url.lower().rstrip("/").removesuffix(".git") for source in app.sources}
