"""What leaves Git leaves the object, whoever applied it first. What others added stays."""

import base64
import subprocess

import pytest
import yaml

from cede.agent.sandbox.binaries import find_binary
from cede.config.secrets import LAST_APPLIED_ANNOTATION
from tests.support.apps import annotated, config_map, container, edited, managers, secret
from tests.support.rollouts import deployment, destination, manifest, virtual_service

FIRST_OWNERS = [
    "kubectl apply",
    "kubectl apply --server-side",
    "kubectl create",
    "argo",
    "argo --server-side",
    "flux",
    "helm",
]


@pytest.fixture
def apply_as(app, sandbox):
    """kubectl is the real one. The others are stand-ins that write as those tools do."""

    def kubectl(manifest, *arguments):
        command = [
            find_binary("kubectl", pinned=True),
            "--kubeconfig",
            sandbox.kubeconfig,
            *arguments,
            "-f",
            "-",
        ]
        subprocess.run(command, input=yaml.safe_dump(manifest), text=True, check=True, timeout=60)

    def apply(owner, manifest):
        tool, *arguments = owner.split()
        manifest = app.placed(manifest)
        if tool == "kubectl":
            kubectl(manifest, *arguments)
        elif tool == "argo":
            kubectl(
                annotated(manifest, {"tracking-id": "old:/x:y/z"}),
                "apply",
                "--field-manager=argocd-controller",
                *arguments,
            )
        elif tool == "flux":
            app.cluster.apply(manifest, "kustomize-controller")
        else:
            app.cluster.create(manifest, "helm")

    return apply


@pytest.mark.parametrize("owner", FIRST_OWNERS)
@pytest.mark.parametrize("gone_at_adoption", [False, True], ids=["dropped later", "gone at adoption"])
def test_a_key_goes_and_a_third_partys_label_stays(app, apply_as, owner, gone_at_adoption):
    apply_as(owner, config_map(keep="1", drop="2"))
    app.cluster.patch(app.key("ConfigMap", "settings"), {"metadata": {"labels": {"team": "a"}}}, "labeller")
    if not gone_at_adoption:
        app.commit(config_map(keep="1", drop="2"))
        diff = app.diff()
        assert (diff.exit_code, diff.actions()) == (0, {"ConfigMap/settings": "adopt"})
        app.sync()
    app.commit(config_map(keep="1"))
    diff = app.diff()
    assert diff.changes() == {"ConfigMap/settings data.drop": "git"}
    assert diff.kept("by")["ConfigMap/settings metadata.labels.team"] == "labeller"
    assert ("Argo CD's app old still claims" in diff.warnings) == owner.startswith("argo")
    app.sync()
    live = app.get("ConfigMap", "settings")
    assert (live["data"], live["metadata"]["labels"]) == ({"keep": "1"}, {"team": "a"})
    assert LAST_APPLIED_ANNOTATION not in live["metadata"].get("annotations", {})
    app.assert_converged()


@pytest.mark.parametrize("owner", FIRST_OWNERS)
def test_adopting_a_workload_changes_nothing_in_its_spec(app, apply_as, owner):
    workload = edited(
        deployment(replicas=0),
        lambda it: container(it).update(ports=[{"containerPort": 80}], env=[{"name": "A", "value": "1"}]),
    )
    service = manifest(
        "v1", "Service", "web", {"type": "NodePort", "selector": {"app": "web"}, "ports": [{"port": 80}]}
    )
    for each in (workload, service):
        apply_as(owner, each)
    before = app.get("Deployment", "web")["spec"], app.get("Service", "web")["spec"]
    app.commit(workload, service)
    assert app.diff().actions() == {"Deployment/web": "adopt", "Service/web": "adopt"}
    app.sync()
    assert (app.get("Deployment", "web")["spec"], app.get("Service", "web")["spec"]) == before
    app.commit(edited(workload, lambda it: container(it).pop("env")))
    assert app.diff().changes() == {"Deployment/web spec.template.spec.containers[name=app].env": "git"}
    app.sync()
    assert "env" not in container(app.get("Deployment", "web"))
    app.assert_converged()


@pytest.mark.parametrize("owner", ["kubectl apply", "argo --server-side", "helm"])
def test_hosts_and_gateways_go_when_a_route_becomes_a_delegate(app, apply_as, owner):
    delegate = virtual_service(destination("web", 100))
    apply_as(owner, edited(delegate, lambda it: it["spec"].update(gateways=["edge"])))
    del delegate["spec"]["hosts"]
    app.commit(delegate)
    assert app.diff().changes() == {
        "VirtualService/web spec.gateways": "git",
        "VirtualService/web spec.hosts": "git",
    }
    app.sync()
    live = app.get("VirtualService", "web")
    assert live["spec"] == delegate["spec"]
    assert managers(live) <= {"cede", "argocd-controller"}
    app.assert_converged()


def test_a_field_goes_even_if_someone_has_since_taken_it(app):
    app.deploy(config_map(keep="1", shared="2", changed="3"))
    app.cluster.apply(app.placed(config_map(shared="2", changed="other", theirs="4")), "operator")
    app.commit(config_map(keep="1"))
    assert app.diff().changes() == {
        "ConfigMap/settings data.changed": "both",
        "ConfigMap/settings data.shared": "git",
    }
    app.sync()
    assert app.get("ConfigMap", "settings")["data"] == {"keep": "1", "theirs": "4"}


@pytest.mark.parametrize("owner", [None, "kubectl apply", "kubectl apply --server-side", "helm"])
def test_a_secrets_key_is_removed_and_changed_while_anothers_survives(app, apply_as, owner):
    def stored():
        return {
            key: base64.b64decode(value).decode() for key, value in app.get("Secret", "login")["data"].items()
        }

    if owner:
        apply_as(owner, secret(user="alpha", revoked="bravo"))
    else:
        app.deploy(secret(user="alpha", revoked="bravo"))
    app.cluster.patch(app.key("Secret", "login"), {"stringData": {"third": "charlie"}}, "rotator")
    app.commit(secret(user="alpha"))
    assert app.diff().changes("live") == {"Secret/login data.revoked": "***"}
    app.sync()
    assert stored() == {"user": "alpha", "third": "charlie"}
    app.commit(secret(user="delta"))
    assert app.diff().changes() == {"Secret/login data.user": "git"}
    app.sync()
    assert stored() == {"user": "delta", "third": "charlie"}
    app.assert_converged()
    app.cluster.patch(app.key("Secret", "login"), {"stringData": {"user": "echo"}}, "intruder")
    assert app.diff().changes("by") == {"Secret/login data.user": "intruder"}


def test_additions_are_listed_with_their_manager_and_survive(app):
    job = {
        "spec": {
            "template": edited(
                deployment()["spec"]["template"], lambda it: it["spec"].update(restartPolicy="Never")
            )
        }
    }
    app.deploy(
        deployment(replicas=0),
        manifest("batch/v1", "CronJob", "nightly", {"schedule": "0 0 1 1 *", "jobTemplate": job}),
    )
    app.tamper("Deployment", "web", lambda it: container(it).update(env=[{"name": "DEBUG", "value": "1"}]))
    app.cluster.patch(app.key("CronJob", "nightly"), {"spec": {"suspend": True}}, "kubectl-patch")
    app.cluster.patch(
        app.key("Deployment", "web"), {"metadata": {"annotations": {"a.io/seen": "1"}}}, "scanner"
    )
    assert app.assert_converged().kept("by") == {
        "CronJob/nightly spec.suspend": "kubectl-patch",
        'Deployment/web metadata.annotations["a.io/seen"]': "scanner",
        "Deployment/web spec.template.spec.containers[name=app].env": "kubectl-edit",
    }
    assert "[added by kubectl-patch]" in app.run("diff").stdout
    app.deploy(deployment(replicas=0, image="app:2"))
    assert container(app.get("Deployment", "web"))["env"] == [{"name": "DEBUG", "value": "1"}]


def test_a_defaulted_strategy_does_not_wedge_recreate(app):
    app.deploy(deployment(replicas=0), config_map(a="1"))
    before = app.get("Deployment", "web")["metadata"]["uid"]
    app.commit(
        edited(deployment(replicas=0), lambda it: it["spec"].update(strategy={"type": "Recreate"})),
        config_map(a="2"),
    )
    assert set(app.diff().changes()) == {
        "ConfigMap/settings data.a",
        "Deployment/web spec.strategy.rollingUpdate",
        "Deployment/web spec.strategy.type",
    }
    app.sync()
    live = app.get("Deployment", "web")
    assert (live["spec"]["strategy"], live["metadata"]["uid"]) == ({"type": "Recreate"}, before)
    app.assert_converged()


@pytest.mark.parametrize("owner", FIRST_OWNERS)
def test_what_the_former_tool_leaves_behind_is_not_listed_as_an_addition(app, apply_as, owner):
    apply_as(owner, deployment(replicas=0))
    app.commit(deployment(replicas=0))
    assert app.diff().kept() == {}
    app.sync()
    assert app.assert_converged().kept() == {}
