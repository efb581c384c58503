"""A destination cluster as the agent sees it: through watches, so that at rest it asks nothing."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from cede.agent.apps.live import DirectReads
from cede.agent.apps.target import Target
from cede.agent.cluster.client import Cluster, Listing
from cede.agent.cluster.discovery import Resource
from cede.agent.cluster.errors import NotFound
from cede.agent.cluster.transport import Request
from cede.agent.service import suspension
from cede.agent.service.informer import Cached, Informer, OnChange, Scope
from cede.agent.service.interests import Interests
from cede.agent.service.suspension import Suspension
from cede.agent.service.tenure import Tenure
from cede.agent.service.watches import Watches
from cede.agent.state.record import Record, Summary
from cede.agent.state.store import ROLE_LABEL, RecordError, RecordStore, state_name
from cede.config.manifest import Manifest, ObjectKey

LEASES = Resource("coordination.k8s.io", "v1", "Lease", "leases", namespaced=True)
_CONFIG_MAPS = Resource("", "v1", "ConfigMap", "configmaps", namespaced=True)
_DEPLOYMENTS = Resource("apps", "v1", "Deployment", "deployments", namespaced=True)
_SIGNS = {(each.group, each.kind): each for each in (LEASES, _DEPLOYMENTS)}


class _WatchedCluster(Cluster):
    """Reads stay direct, but for the search for signs of another controller, made for every rollout."""

    def __init__(self, cluster: Cluster, watches: Watches, on_event: OnChange) -> None:
        vars(self).update(vars(cluster))
        self._watches, self._on_event = watches, on_event

    def list(self, group: str, kind: str, namespace: str = "", **filters: Any) -> Listing:
        resource, given = _SIGNS.get((group, kind)), {name for name, value in filters.items() if value}
        if resource and not namespace and given in ({"fields"}, {"labels"}):
            scope = Scope(resource, "", filters.get("labels", ""), filters.get("fields", ""))
            informer = self._watches.informer(scope, lambda _: None)
            if informer.ready():
                return Listing([each.manifest() for each in informer.snapshot().values()], "")
        return super().list(group, kind, namespace, **filters)

    def call(self, request: Request) -> Manifest:
        if request.method == "POST" and request.writes and request.body.get("kind") == "Event":
            self._on_event(request.body)
        answer = super().call(request)
        if request.writes and request.method != "DELETE" and "apiVersion" in answer and "metadata" in answer:
            self._watches.offer(answer)
        return answer


class _WatchedRecords(RecordStore):
    def __init__(self, cluster: Cluster, namespace: str, heads: Informer) -> None:
        super().__init__(cluster, namespace)
        self._informer = heads
        self._opened: dict[str, Record] = {}

    def head(self, app: str) -> Cached | None:
        return self._informer.get(self._key(state_name(app)))

    def version_seen(self, app: str) -> str:
        head = self.head(app)
        return head.version if head and self._informer.fresh else self.version(app)

    def load(self, app: str) -> Record:
        if not self._informer.ready():
            return super().load(app)
        head, known = self.head(app), self._opened.get(app)
        if head is None:
            self.forget(app)
            return Record(Summary(app))
        if known and known.resource_version == head.version:
            return known
        try:
            self._opened[app] = record = self._open(head.manifest())
        except NotFound:  # A later head is on its way.
            return super().load(app)
        return record

    def save(self, record: Record, *, interim: bool = False) -> Record:
        self._opened[record.app] = saved = super().save(record, interim=interim)
        return saved

    def forget(self, app: str) -> None:
        self._opened.pop(app, None)

    def summary(self, head: Manifest) -> Summary | None:
        with suppress(RecordError):  # The app's own pass reports it.
            return self._summary(head)
        return None

    def _heads(self) -> list[Manifest]:
        if not self._informer.ready():
            return super()._heads()
        return [each.manifest() for each in self._informer.snapshot().values()]


class Site:
    def __init__(self, target: Target, on_record: Callable[[str], None], on_event: OnChange) -> None:
        """`on_record` gets the name of an app whose record changed, and `on_event` each Event of cede's."""
        self.target, self.interests = target, Interests()
        self.direct_records = target.records
        # A pool of its own, or one cluster that hangs would take every thread.
        target.pool = ThreadPoolExecutor(target.settings.concurrency, thread_name_prefix="request")
        target.reads = DirectReads(target.cluster, target.pool)
        self.watches = Watches(target.cluster, target.reads, self.interests.tell)
        self._on_record = on_record
        self._tenures: dict[str, Tenure] = {}
        self._lock = threading.Lock()
        namespace = target.settings.state_namespace
        self._heads = self.watches.informer(Scope(_CONFIG_MAPS, namespace, f"{ROLE_LABEL}=head"), self._noted)
        self._marks = self.watches.informer(Scope(_CONFIG_MAPS, namespace, f"{ROLE_LABEL}={suspension.ROLE}"))
        target.cluster = _WatchedCluster(target.cluster, self.watches, on_event)
        target.records = self.records = _WatchedRecords(target.cluster, namespace, self._heads)
        target.live = self.watches

    @property
    def connected(self) -> bool:
        return self._heads.fresh and self._marks.fresh

    def wait_for_state(self) -> None:
        self._heads.ready()
        self._marks.ready()

    def recorded_apps(self) -> list[str]:
        summaries = (self.records.summary(each.manifest()) for each in self._heads.snapshot().values())
        return [summary.app for summary in summaries if summary]

    def recorded_rollouts(self, app: str) -> tuple[ObjectKey, ...]:
        self._heads.ready()
        head = self.records.head(app)
        summary = self.records.summary(head.manifest()) if head else None
        return summary.rollouts if summary else ()

    def suspension(self, app: str) -> Suspension | None:
        if not self._marks.ready():
            return suspension.suspension_of(self.target, app)
        mark = self._marks.get(suspension.mark_key(self.target, app))
        return Suspension.of(mark.manifest()) if mark else None

    def tenure(self, app: str) -> Tenure:
        with self._lock:
            if app not in self._tenures:
                self._tenures[app] = Tenure(self.target, app)
            return self._tenures[app]

    def close(self) -> None:
        with self._lock:
            held = [tenure for tenure in self._tenures.values() if tenure.held]
        for tenure in held:
            tenure.close()
        for informer in self.watches.all():
            informer.stop()

    def _noted(self, head: Manifest) -> None:
        if summary := self.records.summary(head):
            self._on_record(summary.app)
