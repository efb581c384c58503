"""Keeps one app: each pass plans what has changed, says how the app stands, and syncs it if it may."""

import logging
import threading
import time
from collections.abc import Sequence

from msgspec.structs import replace

from cede.agent.apps.workspace import Prepared
from cede.agent.cluster.errors import Conflict
from cede.agent.planning.plan import Plan
from cede.agent.planning.planner import make_plan
from cede.agent.planning.status import AppStatus
from cede.agent.planning.steps import Choices
from cede.agent.service.autosync import AutoSync, Interrupted
from cede.agent.service.catalog import FleetView, Listed
from cede.agent.service.handback import hand_back
from cede.agent.service.holds import standing_holds
from cede.agent.service.memory import AppMemory
from cede.agent.service.notifications import Notice
from cede.agent.service.pacing import AFTER_TROUBLE
from cede.agent.service.reports import Findings, findings_of_plan, findings_of_record
from cede.agent.service.services import Services
from cede.agent.service.site import Site
from cede.agent.service.suspension import mark_key
from cede.agent.service.tenure import Busy
from cede.agent.state.record import Record
from cede.config.errors import CedeError
from cede.config.manifest import ObjectKey
from cede.config.names import DRIVEN_KINDS
from cede.diffing.results import Action, Status

_SOON = 1.0
_GATHER = 0.01  # Events come in bursts.
_FREES_OBJECTS = (*DRIVEN_KINDS, ("apps", "ReplicaSet"))


class Keeper:
    """A new one takes over when the Application changes. Its passes never overlap."""

    def __init__(self, listed: Listed, site: Site, services: Services) -> None:
        self.listed, self.site, self.app = listed, site, listed.app
        self.auto = AutoSync(listed, site, services, self._why_stop)
        self.findings: Findings | None = None
        self.window_holds: list[str] = []
        self.closed = False
        self._services, self._memory = services, AppMemory()
        self._log = logging.LoggerAdapter(logging.getLogger(__name__), {"app": self.app.name})
        self._changed: set[ObjectKey] = set()
        self._lock = threading.Lock()
        self._unexamined: set[ObjectKey] = set()  # For a hand-back that is owed.
        self._record: Record | None = None
        self._listening: tuple[object, ...] = ()
        self._troubles = 0
        self._logged: set[str] = set()

    def run(self) -> None:
        began = time.monotonic()
        try:
            self._pass()
            self._troubles = 0
        except Busy as busy:
            self._log.debug("%s", busy)
            self._wake(_SOON)
        except Interrupted as reason:
            self._log.info("the sync stops here: %s", reason)
            self._wake(0)
        except CedeError as error:
            self._troubles += 1
            self._wake(AFTER_TROUBLE.delay(self._troubles))
            if not isinstance(error, Conflict):
                self._publish(self.findings or Findings(status=AppStatus(name=self.app.name)), str(error))
        self._services.metrics.passes.observe(time.monotonic() - began)

    def changed(self, key: ObjectKey) -> None:
        with self._lock:
            self._changed.add(key)
        self._wake(_GATHER)

    def recheck_unwatched(self, blind: set[tuple[str, str, str]]) -> None:
        for key in self.listed.current.desired.objects if self.listed.current else ():
            if key[:3] in blind or (key.group, key.kind, "") in blind:
                self.changed(key)

    def close(self) -> None:
        self.closed = True
        with self._lock:
            self.site.interests.set(self.changed, ())
            self.site.interests.set(self._moved, ())
        self.site.records.forget(self.app.name)

    def _pass(self) -> None:
        prepared, error = self.listed.current, self.listed.error
        record = self.site.records.load(self.app.name)
        self._catch_up(prepared, record)
        self._hand_back(record)
        holds = self._holds()
        if prepared is None:
            self._publish(self._noting(findings_of_record(self.site.target, self.app, record), holds), error)
            return
        allowed = self.app.automated is not None and not holds
        self.auto.start_afresh(prepared.rendering.revision)
        self._memory.begin(prepared, record, writing=allowed)
        choices = Choices(prune=self.app.prunes and not error, syncing=allowed)
        plan = make_plan(FleetView(self._services.catalog, prepared), self.app.name, choices, self._memory)
        if plan.record.resource_version != record.resource_version:
            raise Conflict("the record changed meanwhile")
        self._await_freeing(plan)
        contested, notes = self.auto.review(plan)
        findings = replace(findings_of_plan(plan, self._memory), contested=tuple(contested))
        self._publish(self._noting(findings, holds, notes), error)
        if allowed:
            self.auto.consider(plan, contested)

    def _catch_up(self, prepared: Prepared | None, record: Record) -> None:
        """Listen first and take the changes second, so that none falls between."""
        before, self._record = self._record, record
        if before is None or record.resource_version not in (before.resource_version, self.auto.own_version):
            self._memory.steps.clear()
            self._unexamined |= record.entries.keys()
            if before and before.summary.revision != record.summary.revision:
                self.auto.start_afresh()
        state = prepared and prepared.rendering.commits, record.resource_version
        with self._lock:
            if state != self._listening and not self.closed:
                keys = [*(prepared.desired.objects if prepared else ()), *record.entries]
                self.site.interests.set(self.changed, [*keys, mark_key(self.site.target, self.app.name)])
                self._listening = state
            changed, self._changed = self._changed, set()
        self._memory.forget(changed)
        self._unexamined |= changed

    def _hand_back(self, record: Record) -> None:
        if not self.app.skip_reconcile:
            jq = self._services.catalog.workspace.jq.paths
            for key in hand_back(self.site, self.app, record, self._unexamined, jq):
                self._memory.forget([key])
                message = f"{key} is as Git has it again, and no rollout manager holds it"
                self._log.info("%s", message)
                self._services.notifier.send(Notice(event="handed-back", app=self.app.name, message=message))
        self._unexamined = set()

    def _holds(self, *, running: bool = False) -> list[str]:
        self.window_holds = self._services.windows.holds(self.app, time.time(), running=running)
        return standing_holds(self.app, self.site.suspension(self.app.name)) + self.window_holds

    def _why_stop(self) -> str:
        if self.closed:
            return "the agent is stopping, or the app has changed or moved to another replica"
        return next(iter(self._holds(running=True)), "")

    def _await_freeing(self, plan: Plan) -> None:
        """What pruning has kept for now may be free to go once rollouts and their pods have moved."""
        kept = (each.diff for each in plan.removals if each.diff and each.diff.action == Action.KEEP)
        namespaces = {each.namespace for each in kept} - {""}
        keys = [ObjectKey(*kind, namespace, "") for namespace in namespaces for kind in _FREES_OBJECTS]
        self.site.watches.follow(keys)
        with self._lock:
            if not self.closed and self.site.interests.set(self._moved, keys):
                self._wake(0)

    def _moved(self, _: ObjectKey) -> None:
        self._wake(_SOON)

    def _noting(self, findings: Findings, holds: list[str], notes: Sequence[str] = ()) -> Findings:
        status, suspended = findings.status, self.site.suspension(self.app.name) is not None
        status = replace(status, suspended=suspended, holds=tuple(holds), warnings=(*status.warnings, *notes))
        return replace(findings, status=status)

    def _publish(self, findings: Findings, error: str) -> None:
        """Logs only what was not so after the last pass."""
        status = findings.status
        status = replace(status, status=Status.UNKNOWN if error else status.status)
        self.findings = replace(findings, status=replace(status, error=error or self.auto.failure))
        levels = dict.fromkeys(status.warnings, logging.WARNING) | ({error: logging.ERROR} if error else {})
        levels |= {f"not syncing: {hold}": logging.INFO for hold in status.holds}
        for line, level in levels.items():
            if line not in self._logged:
                self._log.log(level, "%s", line)
        self._logged = set(levels)

    def _wake(self, delay: float) -> None:
        self._services.wake(self.app.name, delay)
