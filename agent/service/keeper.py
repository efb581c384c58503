"""Keeps one app: each pass plans what has changed, and syncs if the app's policy allows it."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from msgspec.structs import replace as amended

from cede.agent.cluster.errors import Conflict, Unreachable
from cede.agent.service.catalog import Catalog, FleetView, Listed
from cede.agent.service.handback import hand_back
from cede.agent.service.holds import Windows
from cede.agent.service.memory import AppMemory
from cede.agent.service.metrics import Metrics
from cede.agent.service.notifications import Notice, Notifier
from cede.agent.service.pacing import Attempts, Fights
from cede.agent.service.reports import Findings, findings_of_plan, findings_of_record
from cede.agent.service.site import Site
from cede.agent.service.suspension import mark_key
from cede.agent.service.tenure import Busy
from cede.agent.sync.lease import LeaseError
from cede.agent.sync.outcomes import WROTE, SyncResult
from cede.agent.sync.patience import Patience
from cede.agent.sync.plan import Plan
from cede.agent.sync.planner import make_plan
from cede.agent.sync.record import Record, encoded
from cede.agent.sync.status import AppStatus
from cede.agent.sync.steps import Apply, Choices
from cede.agent.sync.syncing import carry_out, may_start, result_of
from cede.agent.sync.workspace import Prepared
from cede.config.errors import CedeError
from cede.config.manifest import ObjectKey
from cede.config.names import DRIVEN_KINDS
from cede.config.sync_policy import Retry
from cede.diffing.reports.wording import short_revision
from cede.diffing.results import Action, Status

_WHILE_BUSY = 1.0
_AFTER_TROUBLE = Retry(duration=0.5, max_duration=60)
_GATHER = 0.01  # Events come in bursts.
_FREES_OBJECTS = (*DRIVEN_KINDS, ("apps", "ReplicaSet"))


class Interrupted(Exception):
    """Ends a sync while it waits. Its intent stands in the record, and the next one goes on from there."""


@dataclass
class Services:
    """What all keepers share."""

    catalog: Catalog
    metrics: Metrics
    notifier: Notifier
    timeout: float
    wake: Callable[[str, float], None]  # Asks for a pass of an app after some seconds.
    look: Callable[[str], None]  # Asks for Git to be read.
    windows: Windows


class Keeper:
    """A new one takes over when the Application changes. Its passes never overlap."""

    def __init__(self, listed: Listed, site: Site, services: Services) -> None:
        self.listed, self.site, self.app = listed, site, listed.app
        self.findings: Findings | None = None
        self.syncing = False
        self.awaits_look = False
        self.window_holds: list[str] = []
        self._services, self.closed = services, False
        self._log = logging.LoggerAdapter(logging.getLogger(__name__), {"app": self.app.name})
        self._memory, self._attempts, self._fights = AppMemory(), Attempts(), Fights()
        self._changed: set[ObjectKey] = set()
        self._lock = threading.Lock()
        self._unexamined: set[ObjectKey] = set()  # For a hand-back that is owed.
        self._record: Record | None = None
        self._own_version = ""  # Of the record, as this keeper last wrote it.
        self._listening: tuple[object, ...] = ()
        self._troubles = 0
        self._failure = ""
        self._logged: set[str] = set()

    def run(self) -> None:
        began = time.monotonic()
        try:
            self._pass()
            self._troubles = 0
        except Busy as busy:
            self._log.debug("%s", busy)
            self._wake(_WHILE_BUSY)
        except Interrupted as reason:
            self._log.info("the sync stops here: %s", reason)
            self._wake(0)
        except CedeError as error:
            self._troubles += 1
            self._wake(_AFTER_TROUBLE.delay(self._troubles))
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
        prepared, record = self.listed.current, self.site.records.load(self.app.name)
        self._catch_up(prepared, record)
        self._hand_back(record)
        holds = self._holds()
        if prepared is None:
            self._publish(findings_of_record(self.site.target, self.app, record), self.listed.error, holds)
            return
        if self._attempts.revision != prepared.rendering.revision:
            self._attempts, self._failure = Attempts(prepared.rendering.revision), ""
        allowed = self.app.automated is not None and not holds
        self._memory.begin(prepared, record, writing=allowed and self._attempts.retry_at <= time.time())
        choices = Choices(prune=self.app.prunes and not self.listed.error, syncing=allowed)
        plan = make_plan(FleetView(self._services.catalog, prepared), self.app.name, choices, self._memory)
        if plan.record.resource_version != record.resource_version:
            raise Conflict("the record changed meanwhile")
        self._await_freeing(plan)
        findings, drift = findings_of_plan(plan, self._memory), _drifted(plan)
        contested = self._fights.review(drift, time.time())
        notes = [self._fights.describe(key) for key in contested]
        self._publish(amended(findings, contested=tuple(contested)), self.listed.error, holds, notes)
        if contested:
            self._wake(min(contested.values()) - time.time())
        if allowed:
            self._consider(plan, drift, frozenset(contested))

    def _catch_up(self, prepared: Prepared | None, record: Record) -> None:
        """Listen first and take the changes second, so that none falls between."""
        before, self._record = self._record, record
        foreign = before is None or record.resource_version not in (
            before.resource_version,
            self._own_version,
        )
        if foreign:
            self._memory.steps.clear()
            self._unexamined |= record.entries.keys()
            if before and before.summary.revision != record.summary.revision:
                self._attempts, self._failure = Attempts(), ""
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
        suspension = self.site.suspension(self.app.name)
        holds = [str(suspension)] if suspension else []
        return holds + ["it has skip-reconcile"] * self.app.skip_reconcile + self.window_holds

    def _await_freeing(self, plan: Plan) -> None:
        """What pruning has kept for now may be free to go once rollouts and their pods have moved."""
        kept = {
            each.entry.key.namespace
            for each in plan.removals
            if each.diff and each.diff.action == Action.KEEP
        }
        keys = [ObjectKey(*kind, namespace, "") for namespace in kept if namespace for kind in _FREES_OBJECTS]
        self.site.watches.follow(keys)
        with self._lock:
            if not self.closed and self.site.interests.set(self._moved, keys):
                self._wake(0)

    def _moved(self, _: ObjectKey) -> None:
        self._wake(_WHILE_BUSY)

    def _consider(self, plan: Plan, drift: dict[ObjectKey, Apply], contested: frozenset[ObjectKey]) -> None:
        assert self.app.automated is not None
        edited = any(step.wanted.tracked and step.key not in drift for step in plan.writes)
        deploying = edited or bool(plan.deletions or plan.hooks or plan.errors)
        unhealed = (
            () if deploying or self.app.automated.self_heal else drift.keys() & plan.record.entries.keys()
        )
        spared = contested.union(unhealed)
        plan = replace(plan, choices=replace(plan.choices, left_alone=spared))
        if not (plan.has_work or plan.errors):
            self._attempts.failures = 0
            self._report(result_of(plan, []))
        elif deploying and self._attempts.exhausted(self.app.retry):
            return
        elif (wait := self._attempts.retry_at - time.time()) > 0:
            self._wake(wait)
        elif self._knows_newest(plan.record):
            self._sync(plan, drift)

    def _knows_newest(self, record: Record) -> bool:
        """Whoever else wrote the record may have synced a later commit, which must not be undone."""
        head = self.site.records.head(self.app.name)
        foreign = head is not None and record.resource_version != self._own_version
        self.awaits_look = bool(head and foreign and self.listed.as_of < head.seen_at)
        if self.awaits_look and not self.listed.error:
            self._services.look(self.app.name)
        return not self.awaits_look

    def _sync(self, plan: Plan, drift: dict[ObjectKey, Apply]) -> None:
        began = time.monotonic()
        try:
            result = self._carry_out(plan)
        except (Unreachable, Conflict, LeaseError):
            raise  # No fault of this commit's.
        except CedeError as error:
            revision = plan.prepared.rendering.revision
            result = SyncResult(name=self.app.name, outcome="Error", revision=revision, error=str(error))
        self._services.metrics.synced(self.app.name, result.outcome, time.monotonic() - began)
        written = [each for each in result.objects if each.result in WROTE]
        for each in written:
            if each.key in drift:
                self._fights.healed(drift[each.key].diff, time.time())
        refusals = {each.entry.key for each in plan.removals if each.refused}
        if result.error or any(
            each.result == "failed" and each.key not in refusals for each in result.objects
        ):
            self._attempts.fail(self.app.retry, time.time())
        else:
            self._attempts.failures = 0
            self._log.info("synced %s: %d written", short_revision(result.revision), len(written))
        self._report(result)
        self._wake(0)

    def _carry_out(self, plan: Plan) -> SyncResult:
        if not may_start(plan, driving=True):
            return result_of(plan, [])
        patience = Patience(self._services.timeout, self._log.info, lambda: self._check_interruption(plan))
        with self.site.tenure(self.app.name).work(syncing=True) as lease:
            self.syncing = True
            try:
                done = carry_out(plan, self.site.target.cluster.guarded(lease.check), patience)
            finally:
                self.syncing = False
                self._memory.forget(step.key for step in plan.writes)
            self._own_version = self.site.records.load(self.app.name).resource_version
        return result_of(plan, done)

    def _check_interruption(self, plan: Plan) -> None:
        """A new commit may be the fix for what is awaited, but a hook is never cut short for one."""
        if self.closed:
            raise Interrupted("this replica no longer keeps the app as it was")
        if holds := self._holds(running=True):
            raise Interrupted(holds[0])
        look = self.listed.latest
        newer = look and isinstance(look.commits, tuple) and look.commits != plan.prepared.rendering.commits
        if self.listed.due and newer and not plan.hooks:
            raise Interrupted("there is a newer commit")

    def _report(self, result: SyncResult) -> None:
        """Each failure is told once, however often it is retried."""
        failures = [str(each) for each in result.objects if each.result == "failed"]
        more = f" (and {len(failures) - 1} more)" if failures[1:] else ""
        failure = result.error or (failures[0] + more if failures else "")
        if failure and failure != self._failure:
            self._log.error("the sync of %s failed: %s", short_revision(result.revision), failure)
            notice = Notice(event="sync-failed", app=self.app.name, revision=result.revision, message=failure)
            self._services.notifier.send(notice)
        if failure != self._failure:
            self._failure = failure
            self._wake(0)

    def _publish(
        self, findings: Findings, error: str, holds: list[str] | None = None, notes: list[str] | None = None
    ) -> None:
        status, notes = findings.status, notes or []
        if holds is not None:
            if self._attempts.failures and self._attempts.exhausted(self.app.retry):
                notes.append(f"gave up after {self._attempts.failures} tries; a new commit starts afresh")
            suspended = self.site.suspension(self.app.name) is not None
            status = amended(
                status, suspended=suspended, holds=tuple(holds), warnings=(*status.warnings, *notes)
            )
        status = amended(
            status, status=Status.UNKNOWN if error else status.status, error=error or self._failure
        )
        self.findings = amended(findings, status=status)
        levels = dict.fromkeys(status.warnings, logging.WARNING) | ({error: logging.ERROR} if error else {})
        levels |= {f"not syncing: {hold}": logging.INFO for hold in status.holds}
        for line in levels.keys() - self._logged:
            self._log.log(levels[line], "%s", line)
        self._logged = set(levels)

    def _wake(self, delay: float) -> None:
        self._services.wake(self.app.name, delay)


def _drifted(plan: Plan) -> dict[ObjectKey, Apply]:
    """The writes that no commit has asked for."""

    def is_drift(step: Apply) -> bool:
        entry = plan.record.entries.get(step.key)
        if entry is None:
            return not step.wanted.tracked and step.live is not None
        return not (entry.pending or entry.retired) and entry.manifest == encoded(step.wanted.manifest)

    return {step.key: step for step in plan.writes if is_drift(step)}
