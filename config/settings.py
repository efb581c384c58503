"""How cede itself behaves, as opposed to what an app asks for."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from cede.config.names import DEFAULT_STATE_NAMESPACE

RolloutMode = Literal["auto", "drive", "follow"]


@dataclass(frozen=True)
class Settings:
    kubeconfig: Path | None = None
    context: str | None = None
    state_namespace: str = DEFAULT_STATE_NAMESPACE
    cache_dir: Path | None = None  # The user's cache folder when not given.
    rollouts: RolloutMode = "auto"
    settle: float = 5.0  # Seconds for the mesh to take up a write before one that depends on it.
    concurrency: int = 8  # Requests in flight at once.
    allow_local_analysis: bool = False  # For confined apps; the others always may.
    health_scripts: Path | None = None  # A folder laid out like Argo CD's `resource_customizations`.
    cluster_commands: tuple[str, ...] = ()  # The credential plugins that a cluster Secret may run.
