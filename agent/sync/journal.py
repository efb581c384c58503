"""A sync's changes to its record: the intent before the first write, and where it stands at each stop."""

from collections import Counter
from dataclasses import replace
from typing import Any

import msgspec

from cede.agent.kube.clock import timestamp
from cede.agent.plan.plan import Plan
from cede.agent.plan.steps import Apply
from cede.agent.store.operation import HookRun, Operation
from cede.agent.store.record import Entry, SyncEvent, encoded
from cede.agent.store.records import RecordStore
from cede.agent.sync.outcomes import WROTE, Done, Verb, done_by
from cede.config.manifest import ObjectKey
from cede.config.names import DRIVEN_KINDS

_NAMED_IN_OPERATION = 50
_NAMED_IN_HISTORY = 10
_LONGEST_MESSAGE = 2000
_LONGEST_TEXT = 300
_LONGEST_HISTORY = 100


class Journal:
    def __init__(self, plan: Plan, operation: Operation, writes: list[Apply], store: RecordStore) -> None:
        self.record, self.operation = plan.record, operation
        self.done = {each.key: each for each in done_by(operation)}
        self.news: list[Done] = []  # Of this call alone.
        self.touched: set[ObjectKey] = set()
        self._plan, self._writes, self._store, self._begun = plan, writes, store, False
        self._entries = dict(plan.record.entries)
        for step in plan.applies:
            if step.entry and step.wanted.tracked and not step.writes:
                self._entries[step.key] = step.entry
        for removal in plan.removals:
            if removal.diff is None:
                del self._entries[removal.entry.key]
            else:
                retired = msgspec.structs.replace(removal.entry, retired=True, intent=encoded(None))
                self._entries[removal.entry.key] = retired

    def update(self, **changes: Any) -> None:
        self.operation = msgspec.structs.replace(self.operation, **changes)

    def run_of(self, hook: str) -> HookRun | None:
        return next((run for run in self.operation.hooks if run.hook == hook), None)

    def note_run(self, run: HookRun) -> None:
        self.update(hooks=(*(each for each in self.operation.hooks if each.hook != run.hook), run))

    def note(self, key: ObjectKey, verb: Verb, message: object = "") -> None:
        """An object keeps its first verb, unless it fails: one that is replaced is then created."""
        self.touched.add(key)
        self.news.append(done := Done.of(key, verb, message))
        if verb == "failed" or key not in self.done:
            self.done[key] = done

    def applied(self, entry: Entry) -> None:
        self.touched.add(entry.key)
        self._entries[entry.key] = entry

    def pruned(self, key: ObjectKey) -> None:
        del self._entries[key]

    def begin(self) -> None:
        """Before any other write. It also proves that nobody has moved the sync on since it was planned."""
        if not self._begun:
            self.store()

    def store(self) -> None:
        first, self._begun = not self._begun, True
        for step in self._writes if first else ():
            if step.wanted.tracked:
                entry, intent = self._entries.get(step.key, Entry(step.key)), encoded(step.wanted.manifest)
                self._entries[step.key] = msgspec.structs.replace(entry, intent=intent, retired=False)
        self._save(interim=True)
        # Only now that this record lists them, so that they are never in neither.
        for app in {app for step in self._writes if first for app in step.taken_from}:
            other = self._store.load(app)
            moved = {step.key for step in self._writes if app in step.taken_from}
            entries = {key: entry for key, entry in other.entries.items() if key not in moved}
            summary = msgspec.structs.replace(other.summary, rollouts=_rollouts(entries))
            self._store.save(replace(other, entries=entries, summary=summary))

    def pause(self) -> None:
        """Writes nothing while the sync merely goes on waiting."""
        stored = self.record.summary.operation
        same = stored and msgspec.structs.replace(stored, waited=self.operation.waited) == self.operation
        if self._begun or not same:
            self._save(interim=False)

    def finish(self, *, complete: bool, now: float) -> None:
        """`complete` means that everything was applied and every hook ran."""
        for step in self._writes:  # Those that were refused or skipped are as they were.
            if (entry := self._entries.get(step.key)) and entry.pending:
                if entry.uid:
                    self._entries[step.key] = msgspec.structs.replace(entry, intent=encoded(None))
                elif step.live is None:
                    del self._entries[step.key]
        failures = [each for each in self.done.values() if each.result == "failed"]
        request, history = self.operation.request, self.record.summary.history
        self.update(outcome="Failed" if failures else "Succeeded", awaited=(), hook_manifests=())
        if any(each.result in (*WROTE, "failed") for each in self.done.values()):
            history = (self._event(failures, now), *history)
        changes = {"revision": request.revision, "hooks": request.hooks} if complete else {}
        limit = min(self.operation.history_limit, _LONGEST_HISTORY)
        self._save(interim=False, history=history[:limit], **changes)

    def _event(self, failures: list[Done], now: float) -> SyncEvent:
        operation, done = self.operation, self.done.values()
        return SyncEvent(
            time=timestamp(now),
            revision=operation.request.revision,
            outcome=operation.outcome,
            author=operation.author,
            subject=operation.subject,
            message=str(failures[0])[:_LONGEST_TEXT] if failures else "",
            counts=dict(Counter(each.result for each in done) + Counter(operation.more_done)),
            changed=tuple(str(each) for each in done if each.result in WROTE)[:_NAMED_IN_HISTORY],
        )

    def _save(self, *, interim: bool, **changes: object) -> None:
        rendered, summary = self._plan.rendered, self.record.summary
        # A plan made from the record knows neither files nor child apps.
        if rendered.rendering.commits or rendered.desired.generated:
            changes |= {"generated": rendered.remembered, "member_of": rendered.app.member_of}
            changes |= {"children": rendered.children, "confined": rendered.app.confinement.restricts}
            for key, wanted in rendered.desired.objects.items():
                if (entry := self._entries.get(key)) and entry.file != wanted.origin.file:
                    self._entries[key] = msgspec.structs.replace(entry, file=wanted.origin.file)
        done = sorted(self.done.values(), key=lambda each: each.result != "failed")
        more = Counter(each.result for each in done[_NAMED_IN_OPERATION:]) + Counter(self.operation.more_done)
        named = tuple((x.key, x.result, x.message[:_LONGEST_MESSAGE]) for x in done[:_NAMED_IN_OPERATION])
        summary = msgspec.structs.replace(
            summary,
            source=self.operation.source,
            rollouts=_rollouts(self._entries),
            operation=msgspec.structs.replace(self.operation, done=named, more_done=dict(more)),
            **{"hooks": "" if self._plan.hooks else summary.hooks} | changes,
        )
        record = replace(self.record, summary=summary, entries=self._entries)
        self.record = self._store.save(record, interim=interim)


def _rollouts(entries: dict[ObjectKey, Entry]) -> tuple[ObjectKey, ...]:
    return tuple(sorted(key for key in entries if key[:2] in DRIVEN_KINDS))
