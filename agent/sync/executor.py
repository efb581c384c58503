"""Carries out a plan: phases, waves and kinds in order, and pruning once all else has succeeded."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import groupby
from typing import TypeVar

from cede.agent.apps.confining import as_the_app
from cede.agent.apps.desired import CRD_KIND, NAMESPACE_KIND, Wanted
from cede.agent.apps.ordering import Phase, hook_phases, kind_rank, wave_of
from cede.agent.cluster.client import Cluster
from cede.agent.cluster.errors import Unreachable
from cede.agent.planning.plan import Plan
from cede.agent.planning.refusals import explained
from cede.agent.planning.steps import Apply, Removal
from cede.agent.state.lease import LeaseError
from cede.agent.sync.gates import Gates, Unhealthy
from cede.agent.sync.hooks import Hooks
from cede.agent.sync.journal import Journal
from cede.agent.sync.outcomes import Done, Verb
from cede.agent.sync.patience import OutOfTime, Patience
from cede.agent.sync.writing import Writer
from cede.config.errors import CedeError
from cede.config.manifest import ObjectKey
from cede.diffing.results import Action

_Item = TypeVar("_Item")
_Turn = tuple[Phase, int]
_VERBS: dict[Action, Verb] = {
    Action.CREATE: "created",
    Action.UPDATE: "updated",
    Action.REPLACE: "replaced",
    Action.ADOPT: "adopted",
}


@dataclass
class _Wave:
    steps: list[Apply] = field(default_factory=list)
    hooks: list[Wanted] = field(default_factory=list)


class Executor:
    def __init__(self, plan: Plan, cluster: Cluster, patience: Patience) -> None:
        """`cluster` is guarded by the app's Lease."""
        self._plan, self._patience, self._target = plan, patience, plan.prepared.target
        self._writer = Writer(as_the_app(plan.prepared, cluster), plan, patience)
        self._gates = Gates(plan.prepared, patience)
        self._journal = Journal(plan, cluster)
        self._hooks = Hooks(self._writer, self._target.clock())
        self._unwritten = {step.key for step in plan.writes}
        self._done: list[Done] = []

    def run(self) -> list[Done]:
        """If this raises, the intent stands in the record, and the next sync goes on from there."""
        plan, waves = self._plan, self._waves()
        if plan.writes or plan.hooks or plan.deletions:
            self._journal.note_intent()
        turns = sorted(turn for turn in waves if turn[0] != Phase.SyncFail)
        complete = self._run_waves(waves, turns)
        for key in sorted(self._unwritten):
            self._note(Done.of(key, "skipped", "an earlier step failed"))
        if complete and not plan.errors:
            self._prune()
        if not complete:
            self._run_waves(waves, sorted(waves.keys() - set(turns)))
        self._hooks.clear(succeeded=complete)
        self._journal.note_outcome(self._done, complete=complete and not plan.errors)
        return self._done

    def _waves(self) -> dict[_Turn, _Wave]:
        waves: dict[_Turn, _Wave] = defaultdict(_Wave)
        needed_by: dict[object, _Turn] = {}
        users = [
            ((phase, hook.wave), hook) for hook in self._plan.hooks for phase in hook_phases(hook.manifest)
        ]
        for turn, hook in users:
            waves[turn].hooks.append(hook)
        places = {(turn, hook.key[:3]) for turn, hook in users}
        for wave, place in {(step.wanted.wave, step.wanted.key[:3]) for step in self._plan.applies}:
            places.add(((Phase.Sync, wave), place))
        for turn, (group, kind, namespace) in places:
            crd = self._plan.prepared.desired.defined_kinds.get((group, kind))
            for need in (ObjectKey(*NAMESPACE_KIND, "", namespace), crd and crd.key):
                needed_by[need] = min(turn, needed_by.get(need, turn))
        for step in self._plan.applies:
            turn = Phase.Sync, step.wanted.wave
            earlier = needed_by.get(step.wanted.key)
            waves[min(turn, earlier) if earlier else turn].steps.append(step)
        return waves

    def _run_waves(self, waves: dict[_Turn, _Wave], turns: list[_Turn]) -> bool:
        busy = [
            turn
            for turn in turns
            if waves[turn].hooks or any(s.key in self._unwritten for s in waves[turn].steps)
        ]
        for turn in turns if busy else ():
            if turn <= busy[-1] and not self._run_wave(turn[0], waves[turn], last=turn == busy[-1]):
                return False
        return True

    def _run_wave(self, phase: Phase, wave: _Wave, *, last: bool) -> bool:
        writes = [step for step in wave.steps if step.key in self._unwritten]
        hooks = [(hook, self._hooks.key_of(hook, phase)) for hook in wave.hooks]
        mark = len(self._done)
        try:
            for rank in sorted(
                {kind_rank(each.key.kind) for each in (*(step.wanted for step in writes), *wave.hooks)}
            ):
                batch = [step for step in writes if kind_rank(step.key.kind) == rank]
                refused = {each.key for each in self._each(self._apply, batch) if each.result == "failed"}
                for step in batch:
                    if step.key.group_kind == CRD_KIND and step.key not in refused:
                        self._gates.await_served(step.wanted)
                for hook, key in hooks:
                    if kind_rank(key.kind) == rank:
                        self._start_hook(hook, key)
            if any(each.result == "failed" for each in self._done[mark:]):
                return False
            # Healing drift in one wave does not wait for objects that it did not touch.
            gated = [] if last else wave.steps if self._plan.git_changed or self._plan.hooks else writes
            self._gates.await_health(
                [*(key for _, key in hooks), *(step.key for step in gated if step.wanted.tracked)]
            )
        except Unhealthy as error:
            self._note(Done.of(error.key, "failed", error))
            return False
        for _, key in hooks:
            self._note(Done.of(key, "ran", f"{phase.name} hook"))
        return True

    def _apply(self, step: Apply) -> Done | None:
        self._unwritten.discard(step.key)
        try:
            action, entry = self._writer.apply(step)
        except (Unreachable, LeaseError):
            raise
        except CedeError as error:
            return Done.of(
                step.key, "failed", error if error is step.error else explained(error, step.wanted, step.live)
            )
        if entry:
            self._journal.applied(entry)
        return Done.of(step.key, _VERBS[action]) if action in _VERBS else None

    def _start_hook(self, hook: Wanted, key: ObjectKey) -> None:
        try:
            self._hooks.start(hook, key)
        except (Unreachable, LeaseError):
            raise
        except CedeError as error:
            self._note(Done.of(key, "failed", explained(error, hook, None)))

    def _prune(self) -> None:
        """In the reverse of the order of creation, so that nothing goes before what needs it."""

        def order(removal: Removal) -> tuple[bool, int, int]:
            key = removal.entry.key
            return (
                key.group_kind not in (NAMESPACE_KIND, CRD_KIND),
                wave_of(removal.live or {}),
                kind_rank(key.kind),
            )

        for _, group in groupby(sorted(self._plan.deletions, key=order, reverse=True), order):
            batch = list(group)
            if self._each(self._delete, batch):
                return
            try:
                self._writer.wait_until_gone({each.entry.key: each.entry.uid for each in batch})
            except OutOfTime as error:
                self._note(Done.of(batch[0].entry.key, "failed", error))
                return
            for each in batch:
                self._journal.pruned(each.entry.key)
                self._note(Done.of(each.entry.key, "pruned"))

    def _delete(self, removal: Removal) -> Done | None:
        try:
            self._writer.delete(removal)
        except (Unreachable, LeaseError):
            raise
        except CedeError as error:
            return Done.of(removal.entry.key, "failed", error)
        return None

    def _each(self, task: Callable[[_Item], Done | None], items: list[_Item]) -> list[Done]:
        outcomes = self._target.pool.map(task, items) if items[1:] else map(task, items)
        return [self._note(done) for done in outcomes if done]

    def _note(self, done: Done) -> Done:
        self._done.append(done)
        self._patience.progress(str(done))
        return done
