"""Manifests and hand edits that are untidy, and common all the same."""

import json
from unittest import mock

from cede.agent.sync.journal import Journal
from tests.support.apps import annotated, config_map, container, edited
from tests.support.rollouts import deployment, manifest
from tests.support.waiting import wait_for


def with_container(**fields):
    return edited(deployment(replicas=0), lambda it: container(it).update(fields))


def test_a_field_that_was_swapped_for_its_rival_by_hand_is_swapped_back(app):
    probe = {"readinessProbe": {"httpGet": {"port": 80}}}
    service = manifest("v1", "Service", "web", {"ports": [{"name": "http", "port": 80}]})
    app.deploy(with_container(**probe, env=[{"name": "A", "value": "1"}]), service)
    env = [{"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}, {"name": "THEIRS"}]
    swap = {"readinessProbe": {"tcpSocket": {"port": 80}}, "env": env}
    app.tamper("Deployment", "web", lambda it: container(it).update(swap))
    ports = [{"name": "http", "port": 81}, {"name": "theirs", "port": 82}]
    app.tamper("Service", "web", lambda it: it["spec"].update(ports=ports))
    changes = app.diff().changes()
    assert (
        changes["Deployment/web spec.template.spec.containers[name=app].readinessProbe.tcpSocket"] == "drift"
    )
    app.sync()
    live = container(app.get("Deployment", "web"))
    assert "tcpSocket" not in live["readinessProbe"]
    assert live["env"] == [{"name": "A", "value": "1"}, {"name": "THEIRS"}]
    assert sorted(each["port"] for each in app.get("Service", "web")["spec"]["ports"]) == [80, 82]
    app.assert_converged()


def test_force_deletes_nothing_when_the_new_version_is_invalid(app):
    forced = annotated(deployment(replicas=0), {"sync-options": "Force=true"})
    app.deploy(forced)
    before = app.get("Deployment", "web")["metadata"]["uid"]
    app.commit(edited(forced, lambda it: it["spec"]["selector"].update(matchLabels={"app": "typo"})))
    assert "does not match template" in app.sync(expect=1).stdout
    assert app.get("Deployment", "web")["metadata"]["uid"] == before


def test_force_recreates_a_service_whose_address_the_old_one_holds(app):
    spec = {"type": "NodePort", "ports": [{"port": 80}]}
    service = annotated(manifest("v1", "Service", "web", spec), {"sync-options": "Force=true,Replace=true"})
    app.deploy(service)
    before = app.get("Service", "web")
    ports = [{"port": 81, "nodePort": before["spec"]["ports"][0]["nodePort"]}]
    app.commit(edited(service, lambda it: it["spec"].update(ports=ports)))
    assert app.diff().actions() == {"Service/web": "replace"}


def test_an_exported_deployments_revision_is_not_drift(app):
    revision = "deployment.kubernetes.io/revision"
    for number in ("1", "2"):
        app.deploy(annotated(deployment(replicas=0, image=f"app:{number}"), {revision: "1"}))
        wait_for(
            lambda n=number: app.get("Deployment", "web")["metadata"].get("annotations") == {revision: n},
            "the controller to number it",
        )
    app.assert_converged()


def test_the_last_of_a_repeated_variable_wins(app):
    env = [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}, {"name": "A", "value": "3"}]
    repeated = app.placed(with_container(env=env))
    last_applied = {"kubectl.kubernetes.io/last-applied-configuration": json.dumps(repeated)}
    app.cluster.create(annotated(repeated, last_applied), "kubectl-client-side-apply")
    app.commit(repeated)
    assert app.diff().actions() == {"Deployment/web": "update"}
    app.sync()
    assert container(app.get("Deployment", "web"))["env"] == env[1:]
    app.assert_converged()
    building = [env[0], {"name": "A", "value": "$(A):more"}]
    app.deploy(with_container(env=building))
    assert container(app.get("Deployment", "web"))["env"] == building


def test_an_object_that_is_being_deleted_is_pointed_out(app):
    app.deploy(edited(config_map(), lambda it: it["metadata"].update(finalizers=["example.com/hold"])))
    app.cluster.delete(app.key("ConfigMap", "settings"))
    assert "settings is being deleted" in app.diff().warnings
    app.tamper("ConfigMap", "settings", lambda it: it["metadata"].update(finalizers=[]))
    assert app.diff().actions() == {"ConfigMap/settings": "create"}


def test_a_malformed_autoscaler_is_its_own_error(app):
    app.deploy(deployment(replicas=0))
    scaler = manifest("autoscaling/v2", "HorizontalPodAutoscaler", "web", {"scaleTargetRef": "web"})
    app.commit(deployment(replicas=1), scaler)
    assert app.diff().actions() == {"Deployment/web": "update", "HorizontalPodAutoscaler/web": "error"}


def test_a_namespace_that_only_has_to_exist_is_not_one_of_the_apps_objects(app):
    app.configure(["CreateNamespace=true"])
    app.deploy(config_map())
    assert list(app.diff().objects) == ["ConfigMap/settings"]
    app.run("explain", f"namespace/{app.namespace}", expect=0)
    app.commit(config_map(a="1"))
    assert list(app.diff("--against", "HEAD~1").objects) == ["ConfigMap/settings"]


def test_an_interrupted_sync_says_so_and_the_next_one_finishes(app):
    app.commit(config_map())
    with mock.patch.object(Journal, "finish", side_effect=KeyboardInterrupt):
        assert "interrupted" in app.sync(expect=130).stderr
    app.sync()
    app.assert_converged()
