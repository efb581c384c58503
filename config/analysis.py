"""From a Rollout's reference to analysis templates, to the metrics that a run measures."""

from typing import NamedTuple


class Hashes(NamedTuple):
    """The pod-template hashes that `podTemplateHashValue` stands for."""

    stable: str
    latest: str
