"""One app's plan: what `cede diff` prints and `cede sync` carries out."""

from dataclasses import dataclass
from functools import cached_property

from cede.agent.apps.desired import Desired, Wanted
from cede.agent.apps.ordering import Phase, hook_phases
from cede.agent.apps.workspace import Prepared
from cede.agent.planning.comparing import Comparer
from cede.agent.planning.steps import Apply, Choices, Removal
from cede.agent.sources.common.urls import display_url
from cede.agent.state.record import Record
from cede.config.apps.application import Application
from cede.config.manifest import dig, digest
from cede.diffing.masking import storable
from cede.diffing.results import Action, AppDiff, RuleUse, Status, status_of


@dataclass(frozen=True)
class Plan:
    prepared: Prepared
    record: Record
    choices: Choices
    comparer: Comparer  # Plans an object again if it changes before its turn.
    applies: list[Apply]
    removals: list[Removal]
    rules: tuple[RuleUse, ...] = ()
    warnings: tuple[str, ...] = ()
    approximate: bool = False

    @property
    def errors(self) -> list[Apply]:
        """What validation found, and no earlier step can mend."""
        return [step for step in self.applies if step.error and not step.deferred]

    @cached_property
    def writes(self) -> list[Apply]:
        skipped = self.choices.left_alone
        return [step for step in self.applies if step.writes and step.key not in skipped]

    @property
    def deletions(self) -> list[Removal]:
        return [each for each in self.removals if each.deletable and self.choices.prune]

    @cached_property
    def git_changed(self) -> bool:
        """False where the sync would only heal drift."""
        return bool(self.deletions) or any(self._is_edited(step) for step in self.writes)

    @cached_property
    def hooks(self) -> list[Wanted]:
        """They run when Git has changed or they are still owed, and not for drift."""
        desired = self.prepared.desired
        owed = self.record.summary.hooks != hooks_digest(desired)
        return desired.hooks if owed or self.git_changed else []

    @property
    def has_work(self) -> bool:
        """False means that a sync writes nothing at all."""
        entries = self.record.entries
        bookkeeping = any(each.diff is None or not each.entry.retired for each in self.removals)
        wanted = self.prepared.desired.objects
        unsettled = any(
            entry.pending
            or (key in wanted and (entry.retired or entry.file not in ("", wanted[key].origin.file)))
            for key, entry in entries.items()
        )
        unsettled |= self.record.summary.confined != self.prepared.app.confinement.restricts
        return bool(self.writes or self.deletions or self.hooks or bookkeeping or unsettled)

    def report(self) -> AppDiff:
        # What cede adds by itself is worth a mention only while there is something to do about it.
        applies = (step.diff for step in self.applies if step.wanted.tracked or not step.diff.in_sync)
        objects = (*applies, *(each.diff for each in self.removals if each.diff))
        hooks = [
            f"{phase.name} {describe_hook(hook)}"
            for phase in Phase
            for hook in self.hooks
            if phase in hook_phases(hook.manifest)
        ]
        status = status_of(objects)
        return AppDiff(
            name=self.record.app,
            status=Status.OUT_OF_SYNC if hooks and status == Status.SYNCED else status,
            source=describe_source(self.prepared.app),
            revision=self.prepared.rendering.revision,
            synced_revision=self.record.summary.revision,
            objects=objects,
            hooks=tuple(hooks),
            rules=self.rules,
            warnings=self.warnings,
            approximate=self.approximate or any(each.approximate for each in objects),
        )

    def _is_edited(self, step: Apply) -> bool:
        if step.diff.action == Action.CREATE:
            entry = self.record.entries.get(step.key)
            return entry is None or step.entry is None or entry.manifest != step.entry.manifest
        return step.edited_in_git


def hooks_digest(desired: Desired) -> str:
    return digest([storable(hook.manifest) for hook in desired.hooks]) if desired.hooks else ""


def describe_hook(hook: Wanted) -> str:
    return str(hook.key) + ("" if hook.key.name else dig(hook.manifest, "metadata", "generateName"))


def describe_source(app: Application) -> str:
    """Without credentials."""
    parts = [(display_url(each.repo_url), each.chart or each.path) for each in app.sources]
    return ", ".join(url if part in ("", ".") else f"{url} {part}" for url, part in parts)
