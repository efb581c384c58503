"""Ordinary manifests and edits that server-side apply alone gets wrong."""

import pytest

from cede.config.manifest import ObjectKey
from tests.agent.sync.test_odd_objects import with_container
from tests.differential.kinds import crd
from tests.support.agent import Agent
from tests.support.apps import annotated, config_map, container, edited, managers
from tests.support.rollouts import deployment, manifest, rollout
from tests.support.sandbox import fresh_name
from tests.support.waiting import wait_for

PORTS = [{"name": name, "containerPort": 8080, "protocol": "TCP"} for name in ("http", "metrics")]


def test_a_null_means_that_the_field_is_not_set(app):
    limits = {"cpu": None, "memory": None, "ephemeral-storage": "1Gi"}
    app.deploy(config_map(a=None, b="1"), with_container(resources={"limits": limits}))
    assert app.get("ConfigMap", "settings")["data"] == {"b": "1"}
    assert container(app.get("Deployment", "web"))["resources"] == {"limits": {"ephemeral-storage": "1Gi"}}
    app.assert_converged()


def test_an_emptied_map_stays_a_map(app):
    full = rollout({"setWeight": 20})
    app.deploy(edited(full, lambda it: it["spec"].update(strategy={"canary": {"steps": [{"pause": {}}]}})))
    app.deploy(edited(full, lambda it: it["spec"].update(strategy={"canary": {}})))
    live = app.get("Rollout", "web")
    assert (live["spec"]["strategy"], managers(live)) == ({"canary": {}}, {"cede"})
    app.assert_converged()


def served_widget(app, stored="v1"):
    group = f"{fresh_name('widgets')}.example.com"
    app.cluster.apply(crd("Widget", stored, group), "test")
    wait_for(lambda: app.cluster.discovery.find(group, "Widget", max_age=0), "the kind to be served")
    return ObjectKey(group, "Widget", app.namespace, "one")


def test_an_empty_list_stays_and_goes_as_git_says(app):
    key = served_widget(app)
    for spec in ({"keyed": [], "note": "a"}, {"keyed": []}, {"note": "a"}):
        app.deploy(manifest(f"{key.group}/v1", "Widget", "one", spec))
        assert app.cluster.get(key, "v1").get("spec") == spec | {"mode": "slow"}


@pytest.mark.parametrize("stored", ["v1", "v2"])
def test_an_object_is_the_same_in_any_api_version(app, stored):
    key = served_widget(app, stored)
    group = key.group
    app.deploy(manifest(f"{group}/v1", "Widget", "one", {"note": "a", "tags": {"a": "b"}}))
    theirs = {"metadata": {"labels": {"by": "operator"}}}
    before = app.cluster.patch(key, theirs, "operator", version="v1")
    app.commit(manifest(f"{group}/v2", "Widget", "one", {"note": "b", "extra": "z"}))
    assert app.diff().actions() == {"Widget/one": "update"}
    app.sync("--prune")
    live = app.cluster.get(key, "v2")
    assert (live["metadata"]["uid"], live["metadata"]["labels"]) == (
        before["metadata"]["uid"],
        {"by": "operator"},
    )
    assert (live["spec"]["note"], "tags" in live["spec"]) == ("b", False)
    assert managers(live) >= {"cede", "operator"}
    app.assert_converged()


def test_a_port_may_have_two_names(app):
    app.cluster.create(app.placed(with_container(ports=PORTS)), "kubectl-create")
    app.deploy(with_container(ports=PORTS))
    assert app.get("Deployment", "web")["metadata"]["generation"] == 1
    app.cluster.patch(app.key("Deployment", "web"), {"spec": {"minReadySeconds": 7}}, "someone")
    app.commit(with_container(ports=PORTS, image="app:2"))
    assert list(app.diff().changes().values()) == ["git"]
    app.sync()
    live = app.get("Deployment", "web")
    assert (container(live)["ports"], container(live)["image"]) == (PORTS, "app:2")
    assert live["spec"]["minReadySeconds"] == 7
    app.assert_converged()
    app.commit(with_container(ports=PORTS, imagge="app:3"))
    assert "imagge" in app.sync(expect=1).stdout
    app.deploy(deployment(replicas=0))
    assert "ports" not in container(app.get("Deployment", "web"))


def test_a_hook_may_repeat_a_key(app):
    hook = annotated(with_container(ports=PORTS), {"hook": "PreSync"})
    for value in "12":
        app.deploy(hook, config_map(a=value))
    assert container(app.get("Deployment", "web"))["ports"] == PORTS


def test_the_agent_syncs_and_heals_what_an_apply_cannot(app, sandbox, state_namespace):
    def live():
        return container(found) if (found := app.get("Deployment", "web")) else {}

    app.commit(with_container(ports=PORTS, securityContext={"runAsUser": 1}))
    flags = "--repo", app.repo.url, "--path", "deploy", "-n", app.namespace, "--name", "shop"
    with Agent(sandbox, state_namespace, *flags, "--interval", "200ms") as agent:
        agent.until(lambda: live().get("ports") == PORTS)
        app.commit(with_container(ports=PORTS, securityContext={"runAsUser": None}))
        agent.until(lambda: live()["securityContext"] == {})
        app.tamper("Deployment", "web", lambda it: container(it)["ports"].pop())
        agent.until(lambda: live()["ports"] == PORTS)
        agent.until_status("Synced")
