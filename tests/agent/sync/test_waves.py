"""A wave does not wait for what waiting cannot change."""

from cede.config.manifest import ObjectKey
from tests.support.apps import annotated, edited
from tests.support.rollouts import deployment, destination, manifest, virtual_service
from tests.support.sandbox import fresh_name
from tests.support.workloads import job


def test_postsync_runs_past_objects_that_will_not_turn_healthy_by_themselves(app):
    late = {"provisioner": "example.com/none", "volumeBindingMode": "WaitForFirstConsumer"}
    head = {
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": fresh_name("late")},
    }
    storage = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "later"}
    idle, route = job(app.namespace, "idle"), virtual_service(destination("web", 100))
    nightly = manifest("batch/v1", "CronJob", "nightly", {"schedule": "0 0 29 2 *"})
    nightly["spec"]["jobTemplate"] = {"spec": idle["spec"]}
    app.deploy(
        head | late,
        manifest(
            "v1", "PersistentVolumeClaim", "data", storage | {"storageClassName": head["metadata"]["name"]}
        ),
        manifest(
            "autoscaling/v2", "HorizontalPodAutoscaler", "later", {"scaleTargetRef": target, "maxReplicas": 2}
        ),
        edited(deployment(), lambda each: each["spec"].update(paused=True)),
        nightly,
        route,
    )
    failed = {"lastSuccessfulTime": "2099-01-01T00:00:00Z", "lastScheduleTime": "2099-01-02T00:00:00Z"}
    for key, status in (
        (ObjectKey("batch", "CronJob", app.namespace, "nightly"), failed),
        (app.key("VirtualService", "web"), {"observedGeneration": 1}),
    ):
        app.cluster.patch(key, {"status": status}, "controller", subresource="status")
    app.commit(
        edited(nightly, lambda each: each["spec"].update(startingDeadlineSeconds=60)),
        edited(route, lambda each: each["spec"]["http"][0].update(timeout="3s")),
        annotated(job(app.namespace, "smoke"), {"hook": "PostSync"}),
    )
    app.run("sync", "--timeout", "30s", expect=0)
    assert app.get("Job", "smoke")["status"]["succeeded"] == 1
    assert app.run("status", "-o", "json").json["apps"][0]["health"] == "Degraded"
