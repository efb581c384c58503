"""The `job` provider. A Job's name follows from its run, metric and number, so a restart finds it again."""

import re
from contextlib import suppress

from cede.agent.analysis.state import Phase
from cede.agent.cluster.client import Cluster
from cede.agent.cluster.errors import Conflict, Forbidden
from cede.config.analysis.providers import Job
from cede.config.manifest import Manifest, ObjectKey, dig, digest, labels, uid

RUN_LABEL = "cede.dev/analysis-run"
OWNER_LABEL = "cede.dev/analysis-of"
RUN_NAME_ANNOTATION = "cede.dev/analysis-run-name"

_KEPT_RUNS = 5  # Their finished Jobs stay, for the logs.
_SHORTEST_TTL = 600  # A Job that went before its outcome was read would be run again.
_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName")


class Jobs:
    """The Jobs of one run. Only those that its rollout owns are read or deleted."""

    def __init__(self, cluster: Cluster, rollout: Manifest, run_name: str, run_id: str) -> None:
        self._cluster, self._rollout = cluster, rollout
        self._run_name, self._run_id = run_name, run_id
        self._namespace = ObjectKey.of(rollout).namespace

    def key(self, metric: str, number: int) -> ObjectKey:
        readable = re.sub("[^a-z0-9]+", "-", f"{self._rollout['metadata']['name'][:20]}-{metric}".lower())
        name = f"{readable[:40].strip('-')}-{digest([self._run_id, metric])[:10]}-{number + 1}"
        return ObjectKey("batch", "Job", self._namespace, name)

    def outcome(self, key: ObjectKey, provider: Job, metadata: Manifest) -> tuple[Phase, str] | None:
        """None while the Job runs. It is created if it does not exist."""
        job = self._cluster.get(key)
        if job is None:
            with suppress(Conflict):  # An earlier attempt landed after all.
                self._cluster.create(self._manifest(key, provider, metadata))
            return None
        if not self._is_ours(job):
            return "Error", f"{key} belongs to someone else"
        if ending := _ending(job):
            if ending["type"] == "Complete":
                return "Successful", ""
            return "Failed", f"{key} failed ({ending.get('reason', 'no reason given')})"
        if reason := self._pull_failure(job):
            self._delete(job)
            return "Inconclusive", f"{key} cannot get its image ({reason})"
        return None

    def discard(self, key: ObjectKey) -> None:
        if (job := self._cluster.get(key)) and self._is_ours(job):
            self._delete(job)

    def stop(self) -> None:
        """Delete this run's unfinished Jobs, and the finished ones of runs long past."""
        found = self._cluster.list(
            "batch", "Job", self._namespace, labels=f"{OWNER_LABEL}={uid(self._rollout)}"
        )
        jobs = sorted(
            filter(self._is_ours, found), key=lambda x: x["metadata"]["creationTimestamp"], reverse=True
        )
        recent = list(dict.fromkeys([self._run_id, *(labels(job).get(RUN_LABEL) for job in jobs)]))[
            :_KEPT_RUNS
        ]
        for job in jobs:
            run_id = labels(job).get(RUN_LABEL)
            if run_id not in recent if _ending(job) else run_id == self._run_id:
                self._delete(job)

    def _manifest(self, key: ObjectKey, provider: Job, shared: Manifest) -> Manifest:
        owner = {name: self._rollout[name] for name in ("apiVersion", "kind")}
        owner |= {"name": self._rollout["metadata"]["name"], "uid": uid(self._rollout), "controller": True}
        ours = {
            "labels": {RUN_LABEL: self._run_id, OWNER_LABEL: uid(self._rollout)},
            "annotations": {RUN_NAME_ANNOTATION: self._run_name},
        }
        metadata = {
            part: dig(shared, part, default={}) | dig(provider.metadata, part, default={}) | values
            for part, values in ours.items()
        }
        metadata |= {"name": key.name, "namespace": key.namespace, "ownerReferences": [owner]}
        spec = dict(provider.spec)
        if isinstance(ttl := spec.get("ttlSecondsAfterFinished"), int):
            spec["ttlSecondsAfterFinished"] = max(ttl, _SHORTEST_TTL)
        return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}

    def _is_ours(self, job: Manifest) -> bool:
        return any(
            x["uid"] == uid(self._rollout) for x in dig(job, "metadata", "ownerReferences", default=[])
        )

    def _pull_failure(self, job: Manifest) -> str | None:
        selector = f"batch.kubernetes.io/controller-uid={uid(job)}"
        with suppress(Forbidden):  # The Job's own outcome can still be waited for.
            for pod in self._cluster.list("", "Pod", self._namespace, labels=selector):
                for part in ("initContainerStatuses", "containerStatuses"):
                    for container in dig(pod, "status", part, default=[]):
                        if (reason := dig(container, "state", "waiting", "reason")) in _PULL_FAILURES:
                            return str(reason)
        return None

    def _delete(self, job: Manifest) -> None:
        with suppress(Conflict):  # Another Job has the name now.
            self._cluster.delete(ObjectKey.of(job), uid(job))


def _ending(job: Manifest) -> Manifest | None:
    conditions = dig(job, "status", "conditions", default=[])
    return next(
        (x for x in conditions if x["type"] in ("Complete", "Failed") and x["status"] == "True"), None
    )
