"""An app's `syncPolicy` at work: whether a plan is carried out, which part of it, and when to try again."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace

from cede.agent.cluster.errors import Conflict, Unreachable
from cede.agent.planning.plan import Plan
from cede.agent.planning.steps import Apply
from cede.agent.service.catalog import Listed
from cede.agent.service.notifications import Notice
from cede.agent.service.pacing import Attempts, Fights
from cede.agent.service.services import Services
from cede.agent.service.site import Site
from cede.agent.state.lease import Lease, LeaseError
from cede.agent.state.record import Record, encoded
from cede.agent.sync.outcomes import WROTE, SyncResult
from cede.agent.sync.patience import Patience
from cede.agent.sync.syncing import carry_out, may_start, result_of
from cede.config.errors import CedeError
from cede.config.manifest import ObjectKey
from cede.diffing.reports.wording import short_revision


class Interrupted(Exception):
    """Ends a sync while it waits. Its intent stands in the record, and the next one goes on from there."""


class AutoSync:
    def __init__(self, listed: Listed, site: Site, services: Services, why_stop: Callable[[], str]) -> None:
        """`why_stop` is asked whenever a sync waits, and ends it by answering."""
        self.syncing = False
        self.awaits_look = False
        self.own_version = ""  # Of the record, as this last wrote it.
        self.failure = ""
        self._listed, self._app, self._site = listed, listed.app, site
        self._services, self._why_stop = services, why_stop
        self._attempts, self._fights = Attempts(), Fights()
        self._drift: dict[ObjectKey, Apply] = {}
        self._log = logging.LoggerAdapter(logging.getLogger(__name__), {"app": self._app.name})

    def start_afresh(self, revision: str = "") -> None:
        """Forget the failures, unless they are this revision's."""
        if not revision or revision != self._attempts.revision:
            self._attempts, self.failure = Attempts(revision), ""

    def review(self, plan: Plan) -> tuple[frozenset[ObjectKey], list[str]]:
        """The objects that are contested, and what the user should know of those and of failed syncs."""
        self._drift = {step.key: step for step in plan.writes if _is_drift(step, plan.record)}
        contested = self._fights.review(self._drift, time.time())
        if contested:
            self._wake(min(contested.values()) - time.time())
        notes = [self._fights.describe(key) for key in contested]
        if self._attempts.exhausted(self._app.retry) and _deploys(plan, self._drift):
            notes.append(f"gave up after {self._attempts.failures} tries; a new commit starts afresh")
        return frozenset(contested), notes

    def consider(self, plan: Plan, contested: frozenset[ObjectKey]) -> None:
        """For the plan that was last reviewed. A heal is never given up, since no new commit would come."""
        assert self._app.automated is not None
        deploying = _deploys(plan, self._drift)
        heals = deploying or self._app.automated.self_heal
        spared = contested.union(() if heals else self._drift.keys() & plan.record.entries.keys())
        plan = replace(plan, choices=replace(plan.choices, left_alone=spared))
        if not (plan.has_work or plan.errors):
            self._attempts = Attempts(self._attempts.revision)
            self._report(result_of(plan, []))
        elif deploying and self._attempts.exhausted(self._app.retry):
            return
        elif (wait := self._attempts.retry_at - time.time()) > 0:
            self._wake(wait)
        elif self._knows_newest(plan.record):
            self._sync(plan)

    def _knows_newest(self, record: Record) -> bool:
        """Whoever else wrote the record may have synced a later commit, which must not be undone."""
        head, foreign = self._site.records.head(self._app.name), record.resource_version != self.own_version
        self.awaits_look = foreign and head is not None and self._listed.as_of < head.seen_at
        if self.awaits_look and not self._listed.error:
            self._services.look(self._app.name)
        return not self.awaits_look

    def _sync(self, plan: Plan) -> None:
        began = time.monotonic()
        try:
            result = self._carry_out(plan) if may_start(plan, driving=True) else result_of(plan, [])
        except (Unreachable, Conflict, LeaseError):
            raise  # No fault of this commit's.
        except CedeError as error:
            revision = plan.prepared.rendering.revision
            result = SyncResult(name=self._app.name, outcome="Error", revision=revision, error=str(error))
        self._services.metrics.synced(self._app.name, result.outcome, time.monotonic() - began)
        written = {each.key for each in result.objects if each.result in WROTE}
        for key in written & self._drift.keys():
            self._fights.healed(self._drift[key].diff, time.time())
        # A prune that awaits consent will not get it by being tried again.
        refused = {each.entry.key for each in plan.removals if each.refused}
        if result.error or any(
            each.result == "failed" and each.key not in refused for each in result.objects
        ):
            self._attempts.fail(self._app.retry, time.time())
        else:
            self._attempts = Attempts(self._attempts.revision)
        if result.outcome == "Succeeded":
            self._log.info("synced %s: %d written", short_revision(result.revision), len(written))
        self._report(result)
        self._wake(0)

    def _carry_out(self, plan: Plan) -> SyncResult:
        with self._site.tenure(self._app.name).work(syncing=True) as lease:
            patience = Patience(self._services.timeout, self._log.info, lambda: self._go_on(plan, lease))
            self.syncing = True
            try:
                done = carry_out(plan, self._site.target.cluster.guarded(lease.check), patience)
            finally:
                self.syncing = False
            self.own_version = self._site.records.version_seen(self._app.name)
        return result_of(plan, done)

    def _go_on(self, plan: Plan, lease: Lease) -> None:
        """Another sync may bring the fix for what is awaited, but a hook is never cut short for one."""
        if reason := self._why_stop():
            raise Interrupted(reason)
        if plan.hooks:
            return
        if lease.wanted:
            raise Interrupted("someone has asked for the Lease")
        look, commits = self._listed.latest, plan.prepared.rendering.commits
        if self._listed.due and look and isinstance(look.commits, tuple) and look.commits != commits:
            raise Interrupted("there is a newer commit")

    def _report(self, result: SyncResult) -> None:
        """Each failure is told once, however often it is retried."""
        failures = [str(each) for each in result.objects if each.result == "failed"]
        more = f" (and {len(failures) - 1} more)" if failures[1:] else ""
        failure = result.error or (failures[0] + more if failures else "")
        if failure == self.failure:
            return
        self.failure = failure
        self._wake(0)
        if failure:
            self._log.error("the sync of %s failed: %s", short_revision(result.revision), failure)
            notice = Notice(event="sync-failed", app=result.name, revision=result.revision, message=failure)
            self._services.notifier.send(notice)

    def _wake(self, delay: float) -> None:
        self._services.wake(self._app.name, delay)


def _is_drift(step: Apply, record: Record) -> bool:
    """Whether this is a write that no commit has asked for."""
    entry = record.entries.get(step.key)
    if entry is None:
        return not step.wanted.tracked and step.live is not None
    if step.edited_in_git:  # The record alone cannot tell, where only a Secret's values have changed.
        return False
    return not (entry.pending or entry.retired) and entry.manifest == encoded(step.wanted.manifest)


def _deploys(plan: Plan, drift: dict[ObjectKey, Apply]) -> bool:
    edited = any(step.wanted.tracked and step.key not in drift for step in plan.writes)
    return edited or bool(plan.deletions or plan.hooks or plan.errors)
