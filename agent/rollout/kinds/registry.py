"""The kinds of rollout, and who runs each one: cede, or another controller that cede follows."""

import time
from functools import cache
from typing import TYPE_CHECKING

from cede.agent.kube.client import Cluster
from cede.agent.kube.clock import Clock
from cede.agent.rollout.kinds.rivals import INSTANCE_LABEL, Authority, argo_watching
from cede.config.manifest import Manifest, ObjectKey
from cede.config.names import CANARY_KIND, ROLLOUT_KIND
from cede.config.settings import RolloutMode

if TYPE_CHECKING:
    from cede.agent.rollout.kinds.protocol import FrontEnd

__all__ = ["INSTANCE_LABEL", "argo_watching", "front_end_of", "front_ends", "who_drives"]


@cache
def front_ends() -> "dict[tuple[str, str], FrontEnd]":
    """They are slow to import, and most apps have no rollout."""
    from cede.agent.rollout.kinds.argo.frontend import RolloutFrontEnd
    from cede.agent.rollout.kinds.flagger.frontend import CanaryFrontEnd

    return {ROLLOUT_KIND: RolloutFrontEnd(), CANARY_KIND: CanaryFrontEnd()}


def front_end_of(owner: Manifest) -> "FrontEnd":
    return front_ends()[ObjectKey.of(owner).group_kind]


def who_drives(cluster: Cluster, rollout: Manifest, mode: RolloutMode, clock: Clock = time.time) -> Authority:
    if mode != "auto":
        return Authority(mode == "drive", f"--rollouts {mode} says so")
    return front_end_of(rollout).authority(cluster, rollout, clock())
