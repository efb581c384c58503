"""What the doctor found. These are the shapes of `cede doctor -o json`."""

import enum

from cede.config.manifest import ObjectKey
from cede.diffing.results import SCHEMA_VERSION, Change, Result


class Problem(enum.StrEnum):
    STALE_OWNER = "stale-owner"
    HIDDEN_EDITS = "hidden-edits"
    LEFTOVER_ROUTE = "leftover-route"
    STUCK_WEIGHT = "stuck-weight"
    EMPTY_PIN = "empty-pin"
    UNDRIVEN_LOAN = "undriven-loan"


class HidingApp(Result, frozen=True, kw_only=True):
    """An Application that has the object in Git, and ignores the rollout manager."""

    name: str
    namespace: str
    rule: str
    edits: tuple[Change, ...] | None = None  # Null where Git was not read.
    error: str = ""  # Why it could not be.


class Finding(Result, frozen=True, kw_only=True):
    problem: Problem
    group: str
    kind: str
    namespace: str
    name: str
    what: str
    meaning: str
    remedy: str
    managers: tuple[str, ...] = ()
    apps: tuple[HidingApp, ...] = ()
    fixed: bool = False
    fix_note: str = ""  # What `--fix` did, or why it did nothing.

    @property
    def key(self) -> ObjectKey:
        return ObjectKey(self.group, self.kind, self.namespace, self.name)


class DoctorReport(Result, frozen=True, kw_only=True):
    version: int = SCHEMA_VERSION
    examined: int
    findings: tuple[Finding, ...]
    in_flight: tuple[str, ...] = ()  # Rollouts whose routes were left alone.
    warnings: tuple[str, ...] = ()
