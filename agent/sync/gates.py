"""What a sync waits for before its next step: health between waves, and a new kind to be served."""

from collections.abc import Sequence

from cede.agent.apps.desired import Wanted
from cede.agent.apps.workspace import Prepared
from cede.agent.health.waits import obstacle_of
from cede.agent.sync.patience import OutOfTime, Patience
from cede.config.errors import CedeError
from cede.config.manifest import ObjectKey, api_version


class Unhealthy(CedeError):
    def __init__(self, key: ObjectKey, message: str) -> None:
        super().__init__(message)
        self.key = key


class Gates:
    def __init__(self, prepared: Prepared, patience: Patience) -> None:
        self._objects, self._target, self._patience = prepared.desired.objects, prepared.target, patience

    def await_health(self, keys: Sequence[ObjectKey]) -> None:
        pending = {
            key: api_version(self._objects[key].manifest) if key in self._objects else None for key in keys
        }

        def obstacle() -> str:
            awaited = ""
            for key, live in self._target.reads.read(pending).items():
                if isinstance(live, CedeError):
                    raise live
                if live is None:
                    raise Unhealthy(key, "it was deleted before it was seen to be healthy")
                if found := obstacle_of(live, self._target.cluster.get):
                    if found.failed:
                        raise Unhealthy(key, found.reason)
                    awaited = awaited or f"{key} ({found.reason})"
                else:
                    del pending[key]
            return awaited

        try:
            self._patience.until(obstacle)
        except OutOfTime as error:
            raise Unhealthy(next(iter(pending)), str(error)) from None

    def await_served(self, crd: Wanted) -> None:
        spec, discovery = crd.manifest["spec"], self._target.cluster.discovery
        group, kind = spec["group"], spec["names"]["kind"]

        def obstacle() -> str:
            versions = (version["name"] for version in spec["versions"] if version.get("served"))
            served = all(discovery.find(group, kind, version, max_age=0) for version in versions)
            return "" if served else f"{kind} to be served"

        self.await_health([crd.key])
        try:
            self._patience.until(obstacle)
        except OutOfTime as error:
            raise Unhealthy(crd.key, str(error)) from None
