"""A sync's changes to its record: the intent before the first write, and the outcome after the last."""

from collections import Counter
from dataclasses import replace

import msgspec

from cede.agent.clock import timestamp
from cede.agent.cluster.client import Cluster
from cede.agent.planning.plan import Plan, describe_source, hooks_digest
from cede.agent.state.record import Entry, SyncEvent, encoded
from cede.agent.sync.outcomes import WROTE, Done
from cede.config.manifest import ObjectKey
from cede.config.names import DRIVEN_KINDS

_NAMED_IN_HISTORY = 10
_LONGEST_TEXT = 300
_LONGEST_HISTORY = 100


class Journal:
    def __init__(self, plan: Plan, cluster: Cluster) -> None:
        self._plan, self._record = plan, plan.record
        self._store = plan.prepared.target.records.through(cluster)
        self._entries = dict(plan.record.entries)
        self._before: dict[ObjectKey, Entry | None] = {}
        for step in plan.applies:
            if step.entry and step.wanted.tracked and not step.writes:
                self._entries[step.key] = step.entry
        for removal in plan.removals:
            if removal.diff is None:
                del self._entries[removal.entry.key]
            else:
                self._entries[removal.entry.key] = msgspec.structs.replace(
                    removal.entry, retired=True, intent=encoded(None)
                )

    def note_intent(self) -> None:
        for step in self._plan.writes:
            if step.wanted.tracked:
                entry = self._before[step.key] = self._entries.get(step.key)
                intent = encoded(step.wanted.manifest)
                self._entries[step.key] = msgspec.structs.replace(
                    entry or Entry(step.key), intent=intent, retired=False
                )
        self._save(interim=True, hooks="" if self._plan.hooks else self._record.summary.hooks)
        # Only now that this record lists them, so that they are never in neither.
        for app in {app for step in self._plan.writes for app in step.taken_from}:
            other = self._store.load(app)
            moved = {step.key for step in self._plan.writes if app in step.taken_from}
            entries = {key: entry for key, entry in other.entries.items() if key not in moved}
            summary = msgspec.structs.replace(other.summary, rollouts=_rollouts(entries))
            self._store.save(replace(other, entries=entries, summary=summary))

    def applied(self, entry: Entry) -> None:
        if entry.key in self._before:
            self._entries[entry.key] = entry
            del self._before[entry.key]

    def pruned(self, key: ObjectKey) -> None:
        del self._entries[key]

    def note_outcome(self, done: list[Done], *, complete: bool) -> None:
        """`complete` means that everything was applied and every hook ran."""
        for key, entry in self._before.items():  # Refused or skipped, so as it was.
            if entry is None:
                del self._entries[key]
            else:
                self._entries[key] = entry
        prepared, changes = self._plan.prepared, {}
        if complete:
            changes = {"revision": prepared.rendering.revision, "hooks": hooks_digest(prepared.desired)}
        history = self._record.summary.history
        if any(each.result in (*WROTE, "failed") for each in done):
            history = (self._event(done), *history)[: min(prepared.app.history_limit, _LONGEST_HISTORY)]
        self._save(interim=False, history=history, **changes)

    def _event(self, done: list[Done]) -> SyncEvent:
        prepared = self._plan.prepared
        commit, failures = prepared.rendering.commits[0], [each for each in done if each.result == "failed"]
        return SyncEvent(
            time=timestamp(prepared.target.clock()),
            revision=prepared.rendering.revision,
            outcome="Failed" if failures else "Succeeded",
            author=commit.author[:_LONGEST_TEXT],
            subject=commit.subject[:_LONGEST_TEXT],
            message=str(failures[0])[:_LONGEST_TEXT] if failures else "",
            counts=dict(Counter(each.result for each in done)),
            changed=tuple(str(each) for each in done if each.result in WROTE)[:_NAMED_IN_HISTORY],
        )

    def _save(self, *, interim: bool, **changes: object) -> None:
        for key, wanted in self._plan.prepared.desired.objects.items():
            if (entry := self._entries.get(key)) and entry.file != wanted.origin.file:
                self._entries[key] = msgspec.structs.replace(entry, file=wanted.origin.file)
        source = describe_source(self._plan.prepared.app)
        changes["confined"] = self._plan.prepared.app.confinement.restricts
        summary = msgspec.structs.replace(
            self._record.summary, source=source, rollouts=_rollouts(self._entries), **changes
        )
        self._record = self._store.save(
            replace(self._record, summary=summary, entries=self._entries), interim=interim
        )


def _rollouts(entries: dict[ObjectKey, Entry]) -> tuple[ObjectKey, ...]:
    return tuple(sorted(key for key in entries if key[:2] in DRIVEN_KINDS))
