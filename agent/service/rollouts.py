"""Attends to one rollout. It has a queue of its own and never reads Git, so no sync can delay an abort."""

import logging
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from cede.agent.analysis.runs import Analyses
from cede.agent.clock import parse_timestamp
from cede.agent.lending.lender import Lender
from cede.agent.lending.loans import loans_of
from cede.agent.rollout.authority import who_drives
from cede.agent.rollout.driver import Driver, Outcome
from cede.agent.rollout.view import RolloutView, describe
from cede.agent.service.logs import current_app
from cede.agent.service.reports import LoanEvent, RolloutReport, Weight
from cede.agent.service.site import Site
from cede.agent.service.tenure import Busy
from cede.agent.state.lease import Lease
from cede.config.apps.sync_policy import Retry
from cede.config.errors import CedeError
from cede.config.manifest import Manifest, ObjectKey, dig, uid
from cede.config.names import FINALIZER

_GATHER = 0.05
_WHILE_BUSY = 1.0
_UNWATCHED = 2.0
_AFTER_TROUBLE = Retry(duration=0.5, max_duration=30)
_KEPT_WEIGHTS, _KEPT_LOANS = 200, 50


class _NeedsLease(Exception):
    """No `CedeError`, so that nothing in the engine takes it for a refusal."""


@dataclass(frozen=True)
class Reading:
    """What the metrics show."""

    phase: str
    weight: float
    waiting_for_user: bool
    loans: dict[ObjectKey, float]  # Since when each route has been on loan.


class Attendant:
    def __init__(
        self, site: Site, app: str, key: ObjectKey, wake: Callable[["Attendant", float], None]
    ) -> None:
        self.site, self.app, self.key = site, app, key
        self.reading: Reading | None = None
        self._wake, self._tenure, self._closed = wake, site.tenure(app), False
        self._log = logging.LoggerAdapter(logging.getLogger(__name__), {"app": app})
        self._lease: Lease | None = None
        target = site.target
        cluster = target.cluster.guarded(self._check_lease)
        self._lender = Lender(cluster, target.records, target.clock)
        analyses = Analyses(cluster, target.clock, self._changed, target.permits_local)
        self._driver = Driver(
            cluster, self._lender, clock=target.clock, settle=target.settings.settle, analyses=analyses
        )
        self._depends_on: frozenset[ObjectKey] = frozenset()
        self._weights: deque[Weight] = deque(maxlen=_KEPT_WEIGHTS)
        self._loan_events: deque[LoanEvent] = deque(maxlen=_KEPT_LOANS)
        self._view: tuple[int, RolloutView] | None = None
        self._visits = self._troubles = 0
        self._said = ""

    def run(self) -> None:
        current_app.set(self.app)
        try:
            if not self._closed:
                self._visit()
            self._troubles = 0
        except Busy as busy:
            self._say(f"{self.key} waits: {busy.what}")
            self._wake(self, _WHILE_BUSY)
        except CedeError as error:
            self._troubles += 1
            self._say(f"{self.key}: {error}", logging.ERROR)
            self._wake(self, _AFTER_TROUBLE.delay(self._troubles))
        finally:
            if self._closed:
                self.site.interests.set(self._changed, ())
                self._tenure.set_moving(self, False)

    def close(self) -> None:
        """Its next run, which is its last, lets go of the Lease."""
        self._closed = True
        self._wake(self, 0)

    def report(self) -> RolloutReport | None:
        """A driven rollout's view costs a few reads, once for each change and only if someone asks."""
        visits, known = self._visits, self._view
        if known is None or known[0] != visits:
            if (live := self._live()) is None:
                return None
            known = self._view = visits, self._describe(live)
        weights, loans = tuple(self._weights), tuple(self._loan_events)
        return RolloutReport(app=self.app, view=known[1], weights=weights, loans=loans)

    def _visit(self) -> None:
        self._listen(self._depends_on, first=True)
        target, live = self.site.target, self._live()
        if live is None:
            self.reading = None
            self._tenure.set_moving(self, False)
        elif who_drives(target.cluster, live, target.settings.rollouts, target.clock).drives:
            self._drive(live)
        else:
            self._follow(live)

    def _drive(self, live: Manifest) -> None:
        try:
            outcome = self._reconcile() if self._tenure.held else self._driver.reconcile(self.key)
        except _NeedsLease:
            outcome = self._reconcile()
        self._visits += 1
        if outcome.wake_in is not None:
            self._wake(self, outcome.wake_in)
        if outcome.wake_in != 0:
            self._listen(outcome.depends_on)
            self._note(Reading(outcome.phase, outcome.weight, outcome.waiting_for_user, self._loans(live)))
            self._say(f"{self.key} {outcome.phase}" + (f": {outcome.message}" if outcome.message else ""))
            self._tenure.set_moving(self, _is_moving(outcome))

    def _reconcile(self) -> Outcome:
        with self._tenure.work() as self._lease:
            try:
                outcome = self._driver.reconcile(self.key)
            finally:
                self._lease = None
            self._tenure.set_moving(self, _is_moving(outcome))
            return outcome

    def _follow(self, live: Manifest) -> None:
        self._tenure.set_moving(self, False)
        if FINALIZER in dig(live, "metadata", "finalizers", default=[]):
            with self._tenure.work() as self._lease:
                try:
                    self._driver.let_go(self.key)
                finally:
                    self._lease = None
        self._visits += 1
        view = self._describe(live)
        self._view = self._visits, view
        self._listen(frozenset(self._route_keys(view)))
        self._note(Reading(view.phase, view.weight, view.waiting_for_user, {}))
        self._say(f"{self.key} {view.phase} (followed: {view.driver_reason})")

    def _route_keys(self, view: RolloutView) -> list[ObjectKey]:
        kinds = {each.kind: each.group for each in self.site.target.cluster.discovery.resources()}
        return [ObjectKey(kinds[r.kind], r.kind, r.namespace, r.name) for r in view.routes if r.kind in kinds]

    def _check_lease(self) -> None:
        """A visit that only reads needs no Lease. One that turns out to write starts again with it."""
        if self._lease is None:
            raise _NeedsLease
        self._lease.check()

    def _listen(self, keys: frozenset[ObjectKey], *, first: bool = False) -> None:
        self._depends_on, keys = keys, keys | {self.key}
        if not self.site.watches.follow(keys):
            self._wake(self, _UNWATCHED if self.reading and self.reading.phase != "Healthy" else 30)
        if self.site.interests.set(self._changed, keys) and not first:
            self._wake(self, _GATHER)  # It may have changed before anyone listened.

    def _changed(self, _: ObjectKey) -> None:
        self._wake(self, _GATHER)

    def _live(self) -> Manifest | None:
        live = self.site.watches.read({self.key: None})[self.key]
        if isinstance(live, CedeError):
            raise live
        return live

    def _describe(self, live: Manifest) -> RolloutView:
        target = self.site.target
        lender, settings = Lender(target.cluster, target.records, target.clock), target.settings
        return describe(
            target.cluster, lender, live, mode=settings.rollouts, clock=target.clock, settle=settings.settle
        )

    def _loans(self, live: Manifest) -> dict[ObjectKey, float]:
        since = {}
        routes = dict.fromkeys(
            key for key in self._depends_on if key.group != "apps" and key.kind != "Secret"
        )
        for key, route in self.site.watches.read(routes).items():
            with suppress(CedeError):
                if isinstance(route, dict) and (loan := loans_of(route).get(uid(live))):
                    since[key] = parse_timestamp(loan.since)
        return since

    def _note(self, reading: Reading) -> None:
        lent = self.reading.loans if self.reading else {}
        for route in sorted(lent.keys() ^ reading.loans.keys()):
            self._loan_events.append(
                LoanEvent(reading.loans.get(route, time.time()), route, route not in lent)
            )
        self.reading = reading
        if not self._weights or self._weights[-1].percent != reading.weight:
            self._weights.append(Weight(time.time(), reading.weight))

    def _say(self, line: str, level: int = logging.INFO) -> None:
        if line != self._said:
            self._said = line
            self._log.log(level, "%s", line)


def _is_moving(outcome: Outcome) -> bool:
    stuck = outcome.failed and outcome.wake_in is None
    return outcome.measuring or not (outcome.finished or outcome.at_rest or outcome.waiting_for_user or stuck)
