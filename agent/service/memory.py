"""What an app's last plan found, so that the next one compares only the objects that changed."""

from collections.abc import Iterable
from dataclasses import replace

from cede.agent.apps.workspace import Prepared
from cede.agent.planning.planner import Memory
from cede.agent.planning.status import ObjectStatus, object_status
from cede.agent.planning.steps import Apply
from cede.agent.state.record import Record
from cede.config.manifest import Manifest, ObjectKey, annotations, labels, uid
from cede.config.names import DRIVEN_KINDS

# An edit to one of these can change the plan of an object that is itself unchanged.
_FAR_REACHING = {
    *(kind for _, kind in DRIVEN_KINDS),
    *("HorizontalPodAutoscaler", "ScaledObject", "CustomResourceDefinition"),
}
_OTHER_TOOLS = ("argocd.argoproj.io/", "kustomize.toolkit.", "helm.toolkit.", "meta.helm.sh/")


class AppMemory(Memory):
    def __init__(self) -> None:
        super().__init__()
        self.statuses: dict[ObjectKey, ObjectStatus] = {}
        self._prepared: Prepared | None = None
        self._record: Record | None = None

    def begin(self, prepared: Prepared, record: Record, *, writing: bool) -> None:
        """Forget what another commit has outdated. Nothing is written on the word of an earlier plan."""
        if prepared is not self._prepared:
            self._forget_edited(prepared)
        if not prepared.app.options.respect_ignore_differences:
            self.steps.clear()  # One object's drift changes the rules for all.
        if writing:
            self.forget([key for key, step in self.steps.items() if step.sent is not None])
        self._prepared, self._record = prepared, record

    def forget(self, keys: Iterable[ObjectKey]) -> None:
        for key in keys:
            self.steps.pop(key, None)

    def note(self, step: Apply) -> Apply:
        assert self._record is not None
        key, entry = step.key, self._record.entries.get(step.key)
        if step.wanted.tracked:
            self.statuses[key] = object_status(key, step.live, step.diff)
        if step.error or (entry and (entry.pending or entry.retired)):
            return step
        if step.live and not step.writes and key.group_kind not in DRIVEN_KINDS:
            step = replace(step, live=_outline(step.live), entry=None if step.entry == entry else step.entry)
        self.steps[key] = step
        return step

    def _forget_edited(self, prepared: Prepared) -> None:
        before = self._prepared.desired.objects if self._prepared else {}
        after = prepared.desired.objects
        edited = [key for key in before.keys() | after.keys() if before.get(key) is not after.get(key)]
        if any(key.kind in _FAR_REACHING for key in edited):
            self.steps.clear()
        self.forget(edited)
        for key in edited:
            self.statuses.pop(key, None)


def _outline(live: Manifest) -> Manifest:
    """All that a plan reads of an object that it has found in sync."""
    marks = {**labels(live), **annotations(live)}
    foreign = {name: value for name, value in marks.items() if name.startswith(_OTHER_TOOLS)}
    return {"metadata": {"uid": uid(live), "annotations": foreign} if foreign else {"uid": uid(live)}}
