"""Keeps the status of stored Applications current. Only the replica that holds an app has findings of it."""

import logging
import time
from collections.abc import Callable

from cede.agent.apps.registry import Registry
from cede.agent.apps.stored.admitting import TRACKING_ID, parent_of
from cede.agent.apps.stored.objects import StoredWatch
from cede.agent.controller.logs import current_app
from cede.agent.controller.reports import Findings
from cede.agent.controller.stored.status import status_patch
from cede.agent.controller.workqueue import WorkQueue
from cede.agent.kube.errors import Conflict, NotFound
from cede.config.errors import CedeError
from cede.config.manifest import ObjectKey, api_version

_AFTER_CONFLICT = 0.5
_GATHER = 0.1

_log = logging.getLogger(__name__)


class StatusWriter:
    def __init__(
        self, watch: StoredWatch, registry: Registry, findings: Callable[[str], Findings | None]
    ) -> None:
        self._watch, self._registry, self._findings = watch, registry, findings
        self.queue = WorkQueue[str]("status", self._write, registry.workspace.settings.concurrency)
        watch.on_application = self.refresh

    def refresh(self, name: str) -> None:
        self.queue.add(name, _GATHER)

    def _write(self, name: str) -> float | None:
        current_app.set(name)
        entry, findings = self._registry.apps.get(name), self._findings(name)
        if not (entry and findings and (live := self._watch.application(name))):
            return None
        if findings.diff is None and not findings.status.error:  # As after a restart: Git is not read yet.
            return None
        if entry.app.skip_reconcile or self._watch.rivals(time.time(), live).reason(entry.app):
            return None
        objects = entry.current.desired.objects if entry.current else {}
        versions = {key: api_version(each.manifest) for key, each in objects.items()}
        status = status_patch(entry.app, findings, versions, live.get("status") or {}, time.time())
        key, parent = ObjectKey.of(live), self._registry.replacing(name)
        metadata = {"resourceVersion": live["metadata"]["resourceVersion"]}
        if parent and not parent_of(live):  # As Argo CD marks it. A restart then never acts on the copy.
            metadata["annotations"] = {TRACKING_ID: f"{parent}:{key.group}/{key.kind}:{key.namespace}/{name}"}
        elif status is None:
            return None
        try:
            self._watch.written(
                self._watch.cluster.patch(key, {"metadata": metadata, "status": status or {}})
            )
        except (Conflict, NotFound):
            return _AFTER_CONFLICT
        except CedeError as error:
            _log.warning("cannot write the Application's status: %s", error)
            raise
        return None
