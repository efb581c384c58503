"""What the engine needs from a schema that describes rollouts."""

from dataclasses import dataclass
from typing import Protocol

from cede.agent.rollout.decision import Verdict
from cede.agent.rollout.scene import Mesh
from cede.agent.rollout.state import Requests, State
from cede.config.manifest import Manifest
from cede.config.rollouts.model import Spec
from cede.config.rollouts.pods import Lookup
from cede.config.traffic import Routing

CLI_MANAGER = "cede-cli"


@dataclass(frozen=True)
class Report:
    """All that a status is written from."""

    spec: Spec
    state: State
    verdict: Verdict
    problem: str
    mesh: Mesh
    replica_sets: dict[str, Manifest]  # By hash.
    revision: int  # The target's number; 0 until it exists.
    workload_generation: int | None
    now: float


class FrontEnd(Protocol):
    """Pure: the driver does the writing."""

    def spec(self, owner: Manifest, lookup: Lookup) -> Spec:
        """Raises a `ConfigError` for what is invalid or unsupported."""

    def check_analyses(self, owner: Manifest, spec: Spec, lookup: Lookup) -> None:
        """Raises a `ConfigError` for what would keep an update's analyses from running."""

    def message(self, owner: Manifest) -> str:
        """The verdict's message, as the status last stored it."""

    def fallback_spec(self, owner: Manifest) -> Spec:
        """Enough to keep the stable revision serving while `spec` raises."""

    def routing(self, owner: Manifest) -> Routing: ...

    def recall(self, owner: Manifest, spec: Spec) -> tuple[State, Requests]: ...

    def patch(self, owner: Manifest, report: Report) -> Manifest:
        """A merge patch, perhaps empty, that stores the part of the state which the status cannot hold.

        It is written before the status, and a crash may come between the two.
        """

    def status(self, owner: Manifest, report: Report) -> Manifest: ...
