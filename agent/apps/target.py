"""A destination cluster, with what cede keeps there."""

import time
from concurrent.futures import Executor
from contextlib import suppress

from cede.agent.apps.live import DirectReads, LiveObjects
from cede.agent.clock import Clock
from cede.agent.cluster.client import Cluster
from cede.agent.cluster.errors import Conflict, Forbidden
from cede.agent.state.lease import Lease
from cede.agent.state.store import RecordStore, state_name
from cede.config.manifest import ObjectKey
from cede.config.settings import Settings


class Target:
    def __init__(
        self, cluster: Cluster, settings: Settings, pool: Executor, clock: Clock = time.time
    ) -> None:
        self.cluster = cluster
        self.settings = settings
        self.pool = pool  # For single requests only, so that its tasks never wait for each other.
        self.clock = clock
        self.records = RecordStore(cluster, settings.state_namespace)
        self.reads = DirectReads(cluster, pool)
        self.live: LiveObjects = self.reads  # What plans read. The agent puts its watches here.
        # Objects that a dry run found in sync though the record is behind: noting that would be a write.
        self.verified: dict[ObjectKey, tuple[str, str]] = {}
        self.may_do_anything: bool | None = None  # Not asked yet.
        self.granted: dict[tuple[str, ...], float] = {}  # When RBAC last allowed whom what.
        self.confined: dict[str, bool] = {}  # By app, as defined now: its record may be older.
        self._has_state_namespace = False

    def permits_local(self, rollout: ObjectKey) -> bool:
        """Whether its analyses and webhooks may call cede's own pod or node. A record has to say so."""
        if self.settings.allow_local_analysis:
            return True
        apps = [each for each in self.records.summaries() if rollout in each.rollouts]
        return bool(apps) and not any(each.confined or self.confined.get(each.app) for each in apps)

    def lease(self, app: str) -> Lease:
        """Not acquired yet. The state namespace is made if need be."""
        self.ensure_state_namespace()
        return Lease(self.cluster, self.settings.state_namespace, state_name(app), self.clock)

    def ensure_state_namespace(self) -> None:
        if not self._has_state_namespace:
            with suppress(Conflict, Forbidden):  # A confined cede may not look; its next write will tell.
                if self.lacks_state_namespace():
                    metadata = {"name": self.settings.state_namespace}
                    self.cluster.create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
            self._has_state_namespace = True

    def lacks_state_namespace(self) -> bool:
        with suppress(Forbidden):
            key = ObjectKey("", "Namespace", "", self.settings.state_namespace)
            self._has_state_namespace = self._has_state_namespace or self.cluster.get(key) is not None
            return not self._has_state_namespace
        return False
