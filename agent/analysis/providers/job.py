"""The `job` provider. A Job's name follows from its run, metric and number, so a restart finds it again."""

import re
from contextlib import suppress
from typing import cast

from cede.agent.analysis.masking import presentable
from cede.agent.analysis.providers.protocol import Task
from cede.agent.analysis.state import Measurement, Phase
from cede.agent.health.verdicts import holding
from cede.agent.kube.client import Cluster
from cede.agent.kube.errors import Conflict, Forbidden, Invalid, Unavailable
from cede.config.analysis.providers import Job
from cede.config.manifest import (
    Manifest,
    ObjectKey,
    controller_reference,
    dig,
    digest,
    is_owned_by,
    labels,
    uid,
)

RUN_LABEL = "cede.dev/analysis-run"
OWNER_LABEL = "cede.dev/analysis-of"
RUN_NAME_ANNOTATION = "cede.dev/analysis-run-name"

_KEPT_RUNS = 5  # Their finished Jobs stay, for the logs.
_SHORTEST_TTL = 600  # A Job that went before its outcome was read would be run again.
_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName")


class JobProvider:
    """Only Jobs that the run's rollout owns are read or deleted, and none before its result is stored."""

    creates_objects = True

    def poll(self, task: Task) -> Measurement | None:
        try:
            outcome = _outcome(task)
            if outcome and task.number >= task.metric.kept:
                old = task.cluster.get(_key(task, task.number - task.metric.kept))
                if old and is_owned_by(old, uid(task.owner)):
                    _delete(task.cluster, old)
        except Unavailable:
            raise  # It says nothing of the canary.
        except (Forbidden, Invalid) as error:
            outcome = "Error", str(error)
        if outcome is None:
            return None
        return Measurement(outcome[0], task.clock(), message=presentable(outcome[1], task.plan.secrets))

    def stop(self, cluster: Cluster, owner: Manifest, run_id: str) -> None:
        """Delete this run's unfinished Jobs, and the finished ones of runs long past."""
        namespace = ObjectKey.of(owner).namespace
        found = cluster.list("batch", "Job", namespace, labels=f"{OWNER_LABEL}={uid(owner)}")
        jobs = [job for job in found if is_owned_by(job, uid(owner))]
        jobs.sort(key=lambda job: job["metadata"]["creationTimestamp"], reverse=True)
        recent = list(dict.fromkeys([run_id, *(labels(job).get(RUN_LABEL) for job in jobs)]))[:_KEPT_RUNS]
        for job in jobs:
            its_run = labels(job).get(RUN_LABEL)
            if its_run not in recent if _ending(job) else its_run == run_id:
                _delete(cluster, job)


def _key(task: Task, number: int) -> ObjectKey:
    owner, metric = ObjectKey.of(task.owner), task.metric.name
    readable = re.sub("[^a-z0-9]+", "-", f"{owner.name[:20]}-{metric}".lower())
    name = f"{readable[:40].strip('-')}-{digest([task.run_id, metric])[:10]}-{number + 1}"
    return ObjectKey("batch", "Job", owner.namespace, name)


def _outcome(task: Task) -> tuple[Phase, str] | None:
    """None while the Job runs. It is created if it does not exist."""
    cluster, key = task.cluster, _key(task, task.number)
    job = cluster.get(key)
    if job is None and task.may_start:
        stuck = cluster.get(_key(task, task.number - 1)) if task.number else None
        if stuck and is_owned_by(stuck, uid(task.owner)) and not _ending(stuck):
            _delete(cluster, stuck)
        with suppress(Conflict):  # An earlier attempt landed after all.
            cluster.create(_manifest(task, key))
    if job is None:
        return None
    if not is_owned_by(job, uid(task.owner)):
        return "Error", f"{key} belongs to someone else"
    if ending := _ending(job):
        if ending["type"] == "Complete":
            return "Successful", ""
        return "Failed", f"{key} failed ({ending.get('reason', 'no reason given')})"
    if reason := _pull_failure(cluster, job):
        return "Inconclusive", f"{key} cannot get its image ({reason})"
    return None


def _manifest(task: Task, key: ObjectKey) -> Manifest:
    settings, shared = cast(Job, task.metric.provider), task.plan.job_metadata
    owner = controller_reference(task.owner["apiVersion"], ObjectKey.of(task.owner), uid(task.owner))
    ours = {
        "labels": {RUN_LABEL: task.run_id, OWNER_LABEL: uid(task.owner)},
        "annotations": {RUN_NAME_ANNOTATION: task.run_name},
    }
    metadata = {
        part: dig(shared, part, default={}) | dig(settings.metadata, part, default={}) | values
        for part, values in ours.items()
    }
    metadata |= {"name": key.name, "namespace": key.namespace, "ownerReferences": [owner]}
    spec = dict(settings.spec)
    if isinstance(ttl := spec.get("ttlSecondsAfterFinished"), int):
        spec["ttlSecondsAfterFinished"] = max(ttl, _SHORTEST_TTL)
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}


def _pull_failure(cluster: Cluster, job: Manifest) -> str | None:
    selector = f"batch.kubernetes.io/controller-uid={uid(job)}"
    with suppress(Forbidden):  # The Job's own outcome can still be waited for.
        for pod in cluster.list("", "Pod", ObjectKey.of(job).namespace, labels=selector):
            for part in ("initContainerStatuses", "containerStatuses"):
                for container in dig(pod, "status", part, default=[]):
                    if (reason := dig(container, "state", "waiting", "reason")) in _PULL_FAILURES:
                        return str(reason)
    return None


def _delete(cluster: Cluster, job: Manifest) -> None:
    with suppress(Conflict):  # Another Job has the name now.
        cluster.delete(ObjectKey.of(job), uid(job))


def _ending(job: Manifest) -> Manifest | None:
    return holding(job, "Complete") or holding(job, "Failed")
