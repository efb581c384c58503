"""`cede run`: puts the agent's parts together, and runs the loop that feeds their queues."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from cede.agent.apps.target import Target
from cede.agent.apps.workspace import Workspace
from cede.agent.service import heap
from cede.agent.service.catalog import Catalog
from cede.agent.service.configuration import Configuration
from cede.agent.service.holds import Windows
from cede.agent.service.logs import explain
from cede.agent.service.members import Members
from cede.agent.service.metrics import Metrics, StateCollector
from cede.agent.service.notifications import KINDS_BY_REASON, Notice, Notifier
from cede.agent.service.placement import Placement
from cede.agent.service.polling import Poller
from cede.agent.service.reports import AppReport, RolloutReport
from cede.agent.service.rollouts import Attendant
from cede.agent.service.roster import Roster
from cede.agent.service.services import Services
from cede.agent.service.site import Site
from cede.agent.service.workqueue import WorkQueue
from cede.config.apps.schedules import Interval, Schedule
from cede.config.manifest import Manifest, ObjectKey
from cede.config.settings import Settings

_TICK = 0.5
_TRIM_EVERY = 15.0
_STALLED_AFTER = 120.0
_RELEASE_WITHIN = 5.0

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Options:
    schedule: Schedule = field(default_factory=lambda: Interval(60))
    timeout: float = 600.0  # For one sync's waiting.
    grace: float = 20.0  # For the work in hand, at the end.
    notify_url: str = field(default="", repr=False)
    notify_format: str = "generic"


class Agent:
    def __init__(self, configuration: Configuration, settings: Settings, options: Options) -> None:
        self.metrics = Metrics()
        self._configuration, self._options = configuration, options
        self._notifier = Notifier(options.notify_url, options.notify_format, self.metrics)
        self._workspace = Workspace(settings, configuration.apps.argocd)
        self._catalog = Catalog(self._workspace, self._note_news)
        self._news, self._stopping = threading.Event(), False
        self.joining = False  # `run` is waiting for the cluster's first answers.
        self._ticked_at: float | None = None
        self._untidy, self._trimmed_at = False, 0.0
        self._sites: dict[Target, Site] = {}
        self._lock = threading.Lock()
        self._roster = Roster(settings.concurrency)
        self._home = self._site(self._workspace.target())
        self.members = Members(self._home, self._note_news)
        self._passes = WorkQueue[str]("app", self._pass, settings.concurrency, lane=self._cluster_of)
        self._poller = Poller(self._catalog, options.schedule, self.metrics, self._looked)
        self.queues: tuple[WorkQueue[Any], ...] = (self._poller.queue, self._passes, self._roster.queue)
        self._services = Services(
            self._catalog,
            self.metrics,
            self._notifier,
            options.timeout,
            self._passes.add,
            lambda name: self._poller.ask([name], 0.05),
            Windows(),
        )
        self._placement = Placement(
            self._services, self.members, self._roster, lambda app: self._site(self._workspace.target(app))
        )
        self.metrics.registry.register(StateCollector(self))

    def run(self) -> bool:
        """Until `stop`. Returns whether all the work in hand came to its end."""
        try:
            self._take_configuration()
            self._join()
            _log.info("started as %s with %d apps", self.members.identity, len(self._catalog.apps))
            while not self._stopping:
                self._tick()
                self._news.wait(_TICK)
        finally:
            drained = self._shut_down()
        return drained

    def stop(self) -> None:
        """Takes no lock, so a signal handler may call it."""
        self._stopping = True

    def pushed(self, urls: list[str]) -> int:
        """Have every replica fetch these repositories now. Returns how many apps use them."""
        names = self._poller.users_of(urls)
        self._poller.ask(names)
        self.members.relay(names)
        return len(names)

    def why_unhealthy(self) -> str:
        """Never for a fault of Git or of the cluster, which a restart would not mend."""
        stalled = self._ticked_at is not None and time.monotonic() - self._ticked_at > _STALLED_AFTER
        return "the main loop has stalled" if stalled else ""

    def why_unready(self) -> str:
        if self._stopping or self._ticked_at is None:
            return "stopping" if self._stopping else "starting"
        return "" if self._home.connected else "the cluster cannot be watched"

    def apps(self) -> list[AppReport]:
        """From memory. Any thread may call this and the methods that follow."""
        return [report for name in sorted(self._placement.listed) if (report := self.app(name))]

    def app(self, name: str) -> AppReport | None:
        if (listed := self._placement.listed.get(name)) is None:
            return None
        keeper = self._placement.keepers.get(name)
        return AppReport(
            name=name,
            project=listed.app.project,
            automated=listed.app.automated is not None,
            schedule=self._poller.schedule(name),
            next_run=self._poller.next_run(name),
            replica=self._placement.owners.get(name, ""),
            syncing=keeper is not None and keeper.auto.syncing,
            findings=self._placement.findings(name),
            rollouts=self._roster.keys_of(name),
        )

    def rollout(self, app: str, key: ObjectKey) -> RolloutReport | None:
        attendant = self._roster.get(app, key)
        return attendant.report() if attendant else None

    def attendants(self) -> list[Attendant]:
        return self._roster.all()

    def sites(self) -> list[Site]:
        with self._lock:
            return list(self._sites.values())

    def _join(self) -> None:
        self.joining = True
        try:
            if not self._stopping:
                self.members.join(self._catalog.apps)
                self._home.wait_for_state()
        finally:
            self.joining = False

    def _tick(self) -> None:
        """It must wait for no cluster, since all apps and the liveness probe depend on it."""
        self._news.clear()
        self._reload()
        if self.members.review() | (self._placement.listed is not self._catalog.apps):
            self._share_out()
        self._poller.ask(self.members.relayed(self._placement.listed))
        self._adopt_strays()
        now, windows = time.time(), self._services.windows
        for name, keeper in list(self._placement.keepers.items()):
            if not keeper.auto.syncing and windows.holds(keeper.app, now) != keeper.window_holds:
                self._passes.add(name)
        self._ticked_at = time.monotonic()
        if self._untidy and self._ticked_at - self._trimmed_at > _TRIM_EVERY and not self._passes.backlog:
            self._untidy, self._trimmed_at = False, self._ticked_at
            heap.trim()

    def _reload(self) -> None:
        try:
            if self._configuration.reload():
                self._take_configuration()
                _log.info("took up the changed configuration")
        except Exception as error:
            self.metrics.config_valid.set(0)
            _log.error("the configuration is broken, so the last good one stays: %s", explain(error))

    def _take_configuration(self) -> None:
        given = self._configuration.apps
        afresh = given.argocd != self._workspace.argocd
        if afresh:
            self._workspace.reconfigure(given.argocd)
        self._catalog.give(given.apps, given.projects, afresh=afresh)
        self.metrics.config_valid.set(1)
        for warning in given.warnings:
            _log.warning("%s", warning)

    def _share_out(self) -> None:
        self._services.windows = Windows(self._catalog.projects)
        new = self._placement.share_out()
        self._poller.reschedule()
        self._poller.ask(new)

    def _pass(self, name: str) -> None:
        self._placement.run(name)
        self._untidy = True

    def _cluster_of(self, name: str) -> tuple[str, str] | None:
        place = listed.app.destination if (listed := self._catalog.apps.get(name)) else None
        return (place.name, place.server) if place and not place.in_cluster else None

    def _adopt_strays(self) -> None:
        """While an app cannot be read, the apps that it defines are unknown. Their rollouts must go on."""
        unread = any(each.current is None and each.error for each in self._placement.listed.values())
        strays: dict[str, Site] = {}
        for site in self.sites() if unread else ():
            names = (name for name in site.recorded_apps() if name not in self._placement.listed)
            strays |= {name: site for name in names if not self.members.is_claimed(name)}
        self._roster.assign_strays(strays)

    def _looked(self, name: str, news: bool) -> None:
        keeper = self._placement.keepers.get(name)
        if news or (keeper and keeper.auto.awaits_look):
            self._passes.add(name)
        if keeper and (blind := keeper.site.watches.blind_spots()):
            keeper.recheck_unwatched(blind)

    def _site(self, target: Target) -> Site:
        with self._lock:
            if target not in self._sites:
                self._sites[target] = Site(target, self._record_changed, self._event_recorded)
            return self._sites[target]

    def _record_changed(self, name: str) -> None:
        self._roster.refresh(name)
        if name in self._placement.keepers:
            self._passes.add(name)

    def _event_recorded(self, event: Manifest) -> None:
        if kind := KINDS_BY_REASON.get(event.get("reason", "")):
            subject = ObjectKey.of({**event["involvedObject"], "metadata": event["involvedObject"]})
            app = next((each.app for each in self.attendants() if each.key == subject), "")
            rollout = f"{subject.namespace}/{subject.name}"
            self._notifier.send(Notice(event=kind, app=app, rollout=rollout, message=event["message"]))

    def _note_news(self) -> None:
        self._news.set()

    def _shut_down(self) -> bool:
        self._stopping = True
        deadline = time.monotonic() + self._options.grace
        self._poller.close()
        for queue in self.queues:
            queue.close()
        self._placement.close()
        self._workspace.renderer.close()
        drained = all(queue.drain(deadline) for queue in self.queues)
        drained &= _release(site.close for site in self.sites())
        drained &= _release([self.members.leave])
        self._notifier.close(max(deadline - time.monotonic(), 0))
        self._workspace.jq.close()
        if self._ticked_at is not None:
            _log.info("stopped" if drained else "stopped, with work unfinished; the next start takes it up")
        return drained


def _release(tasks: Iterable[Callable[[], None]]) -> bool:
    """Side by side, and not for long: a Lease in a cluster that hangs runs out by itself."""
    threads = [threading.Thread(target=task, name="release", daemon=True) for task in tasks]
    for thread in threads:
        thread.start()
    deadline = time.monotonic() + _RELEASE_WITHIN
    for thread in threads:
        thread.join(deadline - time.monotonic())
    return not any(thread.is_alive() for thread in threads)
