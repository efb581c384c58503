"""What a sync did. These are the shapes of `cede sync -o json`."""

from collections.abc import Callable
from typing import Literal

from cede.config.manifest import ObjectKey
from cede.diffing.results import SCHEMA_VERSION, Result

Progress = Callable[[str], None]  # Takes one line for the user.
Verb = Literal["created", "updated", "replaced", "adopted", "pruned", "ran", "kept", "failed", "skipped"]
WROTE: tuple[Verb, ...] = ("created", "updated", "replaced", "adopted", "pruned", "ran")


class Done(Result, frozen=True, kw_only=True):
    group: str
    kind: str
    namespace: str
    name: str
    result: Verb
    message: str = ""

    @classmethod
    def of(cls, key: ObjectKey, result: Verb, message: object = "") -> "Done":
        return cls(**key._asdict(), result=result, message=str(message).removeprefix(f"{key}: "))

    @property
    def key(self) -> ObjectKey:
        return ObjectKey(self.group, self.kind, self.namespace, self.name)

    def __str__(self) -> str:
        return f"{self.key} {self.result}" + (f": {self.message}" if self.message else "")


class RolloutResult(Result, frozen=True, kw_only=True):
    namespace: str
    name: str
    phase: str
    message: str = ""
    failed: bool = False
    kind: str = "Rollout"

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name} {self.phase}" + (
            f": {self.message}" if self.message else ""
        )


class SyncResult(Result, frozen=True, kw_only=True):
    """One app. Objects that needed nothing are only counted."""

    name: str
    outcome: Literal["Succeeded", "Failed", "Error"]
    revision: str = ""
    objects: tuple[Done, ...] = ()
    unchanged: int = 0
    rollouts: tuple[RolloutResult, ...] = ()
    warnings: tuple[str, ...] = ()
    error: str = ""


class SyncReport(Result, frozen=True, kw_only=True):
    version: int = SCHEMA_VERSION
    apps: tuple[SyncResult, ...]
