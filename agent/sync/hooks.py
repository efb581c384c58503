"""Starts hooks and clears them away. They are not in the record, so each carries its app's name."""

from contextlib import suppress
from dataclasses import dataclass, field

from cede.agent.apps.desired import Wanted
from cede.agent.apps.ordering import Phase, delete_policies
from cede.agent.cluster.errors import Conflict
from cede.agent.planning.prediction import put_new
from cede.agent.sync.writing import Writer
from cede.config.errors import ConfigError
from cede.config.manifest import Manifest, ObjectKey, annotations, uid
from cede.config.names import SYNC_MANAGER
from cede.diffing.ownership import applied_by_cede

HOOK_OF = "cede.dev/hook-of"
_HOLD_DATA = ("Namespace", "CustomResourceDefinition", "PersistentVolumeClaim")  # Applied, never deleted.


@dataclass
class Hooks:
    writer: Writer
    started_at: float
    _started: dict[ObjectKey, Manifest] = field(default_factory=dict)

    def key_of(self, hook: Wanted, phase: Phase) -> ObjectKey:
        if hook.key.name:
            return hook.key
        revision = self.writer.plan.prepared.rendering.revision[:7].replace("+", "-")
        suffix = f"{revision}-{phase.name}-{int(self.started_at)}".lower()
        return hook.key._replace(name=hook.manifest["metadata"]["generateName"] + suffix)

    def start(self, hook: Wanted, key: ObjectKey) -> None:
        """What an earlier run left goes first, whatever the policy: a finished Job would not run again."""
        cluster, app = self.writer.cluster, self.writer.plan.record.app
        left = cluster.get(key)
        if left and key.kind not in _HOLD_DATA:
            entry = self.writer.plan.record.entries.get(key)  # It was an ordinary object until now.
            if not (_is_hook_of(left, app) or (entry and entry.uid == uid(left))):
                what = "an object of this hook's name exists, and is not this app's hook"
                raise ConfigError(what, where=key, hint="Delete it, or rename the hook.")
            cluster.delete(key, uid(left))
            self.writer.wait_until_gone({key: uid(left)})
        metadata = {
            **hook.manifest["metadata"],
            "name": key.name,
            "annotations": {**annotations(hook.manifest), HOOK_OF: app},
        }
        self._started[key] = put_new(cluster, {**hook.manifest, "metadata": metadata}, SYNC_MANAGER)

    def clear(self, *, succeeded: bool) -> None:
        """As in Argo CD, it is the whole sync that succeeds or fails."""
        policy = "HookSucceeded" if succeeded else "HookFailed"
        for key, live in self._started.items():
            if policy in delete_policies(live) and key.kind not in _HOLD_DATA:
                with suppress(Conflict):
                    self.writer.cluster.delete(key, uid(live))


def _is_hook_of(live: Manifest, app: str) -> bool:
    marks, key = annotations(live), ObjectKey.of(live)
    if marks.get(HOOK_OF) == app:
        return applied_by_cede(live)  # A copy of the annotation proves nothing.
    # Argo CD's last run of it, before the move to cede.
    argo_app, _, identity = marks.get("argocd.argoproj.io/tracking-id", "").partition(":")
    return argo_app.rpartition("_")[2] == app and identity.endswith(f"/{key.kind}:{key.namespace}/{key.name}")
