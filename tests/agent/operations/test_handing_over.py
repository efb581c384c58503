"""A sync is stored, so whoever comes next carries it on, and runs no hook again (P12)."""

import functools
import subprocess
import sys

import pytest

from cede.agent.store.records import RecordStore, state_name
from cede.config.manifest import ObjectKey
from tests.agent.controller.steps import automate, holders, level, phase, weights
from tests.agent.operations.test_both_ways import QUICK
from tests.support.agent import Agent
from tests.support.apps import annotated, config_map, secret
from tests.support.rollouts import host_level, pause, weight, with_image
from tests.support.waiting import wait_for


@pytest.fixture
def start(sandbox, state_namespace):
    return functools.partial(Agent, sandbox, state_namespace)


@pytest.fixture
def summary(cluster, state_namespace):
    return lambda: RecordStore(cluster, state_namespace).load("shop").summary


def test_a_running_hook_is_adopted_from_a_killed_command_and_from_a_killed_agent(app, start, hooks, kubelet):
    app.commit(hooks.job("migrate-", "PreSync", "slow"), config_map(level="1"))
    with kubelet.hold(app.namespace, "slow") as held:
        with subprocess.Popen(
            [sys.executable, "-m", "cede.agent.cli", "sync", *map(str, app.flags)]
        ) as command:
            wait_for(held.pods)
            command.kill()
        app.commit(config_map(level="not asked for"))
        with start("-f", app.file) as first, start("-f", app.file) as second:
            waiting = wait_for(lambda: [x for x in (first, second) if "waiting for Job" in x.output])
            waiting[0].kill()
            held.release()
            wait_for(lambda: level(app))
    assert (level(app), hooks.runs()) == ("1", {"migrate-": 1})


def test_a_new_commit_waits_for_the_running_hook_and_then_supersedes_its_sync(app, start, hooks, kubelet):
    automate(app)
    app.commit(hooks.job("migrate-", "PreSync", "slow"), config_map(level="1"))
    with kubelet.hold(app.namespace, "slow") as held, start("-f", app.file) as agent:
        agent.until(held.pods)
        newer = app.commit(config_map(level="2"))
        agent.push(app.repo.url)
        agent.until(lambda: agent.get("/api/v1/apps").json()["apps"][0]["revision"] == newer)
        assert hooks.runs() == {"migrate-": 1}
        held.release()
        agent.until_status()
    assert (level(app), hooks.runs()) == ("2", {"migrate-": 2})


def test_an_automatic_retry_runs_only_the_hook_that_failed(app, start, hooks, kubelet):
    automate(app, retry={"limit": 2, "backoff": {"duration": "50ms"}})
    app.commit(
        hooks.job("migrate", "PreSync"),
        hooks.job("smoke", "PostSync", "broken"),
        hooks.job("alert", "SyncFail"),
    )
    with kubelet.fail(app.namespace, "broken"), start("-f", app.file) as agent:
        agent.logged("gave up after 3 tries")
    assert hooks.runs() == {"migrate": 1, "smoke": 3, "alert": 1}


def test_the_time_of_a_pause_does_not_count_and_pruning_after_it_runs_no_hook(app, start, hooks, summary):
    workload, *routes = host_level(weight(30), pause("3s"), **QUICK)
    old, new = (with_image(workload, f"app:{each}") for each in "12")
    old["spec"]["template"]["spec"]["containers"][0]["envFrom"] = [{"configMapRef": {"name": "old"}}]
    app.deploy(old, *routes, config_map("old"), flags=["--wait"])
    automate(app, prune=True)
    instant = annotated(config_map("after"), {"hook": "PostSync"})
    app.commit(new, instant, without=[config_map("old")])
    with start("-f", app.file, "--timeout", "2s") as agent:
        first = agent.until(lambda: app.get("ConfigMap", "after"))
        agent.until(lambda: app.get("ConfigMap", "old") is None)
        agent.until_status()
    assert app.get("ConfigMap", "after") == first
    assert {each.outcome for each in summary().history} == {"Succeeded"}


def test_whoever_holds_the_app_carries_out_a_stored_request(app, start, kubelet, state_namespace, promises):
    workload, *routes = host_level(weight(30), pause(), **QUICK)
    app.deploy(workload, *routes, config_map("old"), flags=["--wait"])
    with kubelet.hold(app.namespace, "app:2") as held, start("-f", app.file) as agent:
        app.deploy(with_image(workload, "app:2"))
        agent.until(lambda: held.pods() and "cede-app-shop" in holders(app.cluster, state_namespace))
        app.commit(config_map(level="1"), without=[config_map("old")])
        [result] = app.sync("--prune", "-o", "json").json["apps"]
        agent.until(lambda: agent.metric("cede_syncs_total", outcome="Succeeded") == 1)
    assert {(x["name"], x["result"]) for x in result["objects"]} == {
        ("settings", "created"),
        ("old", "pruned"),
    }
    assert not app.cluster.list("", "ConfigMap", state_namespace, labels="cede.dev/record=request")


def test_the_agent_ends_the_canary_of_an_app_whose_record_was_deleted(app, start, state_namespace, promises):
    workload, *routes = host_level(weight(30), pause(), **QUICK)
    app.deploy(workload, *routes, flags=["--wait"])
    app.deploy(with_image(workload, "app:2"), flags=["--wait"])
    app.cluster.delete(ObjectKey("", "ConfigMap", state_namespace, state_name("shop")))
    with start("-f", app.file) as agent:
        app.cluster.patch(
            app.key("Rollout", "web"), {"status": {"pauseConditions": None}}, subresource="status"
        )
        agent.until(lambda: phase(app) == "Healthy" and weights(app) == [100, 0])
    promises.check_handed_back()


def test_fifty_syncs_that_wait_hold_none_of_four_workers(app, start, state_namespace):
    def waiting(name):
        """An Ingress that never gets an address costs less than a Job."""
        spec = {"rules": [{"host": f"{name}.test"}]}
        ingress = {
            "apiVersion": "networking.k8s.io/v1",
            "kind": "Ingress",
            "metadata": {"name": name},
            "spec": spec,
        }
        return annotated(ingress, {"hook": "PreSync"})

    names = [f"app{number}" for number in range(50)]
    for each in (app, *map(app.sibling, names)):
        automate(each)
    app.repo.commit(
        {f"{name}/hook.yaml": waiting(name) for name in names} | {"deploy/a.yaml": config_map(level="1")}
    )
    with start("-f", app.file.parent, "--concurrency", "4") as agent:
        agent.until(lambda: sum(each["syncing"] for each in agent.get("/api/v1/apps").json()["apps"]) == 50)
        agent.until_idle()
        assert [name for name in holders(app.cluster, state_namespace) if "-app-" in name] == []
        app.commit(config_map(level="2"))
        agent.push(app.repo.url)
        agent.until(lambda: level(app) == "2")


def test_retries_are_counted_across_a_restart_and_afresh_for_an_edited_application(
    app, start, hooks, kubelet
):
    once_more = {"limit": 1, "backoff": {"duration": "50ms"}}
    automate(app, retry=once_more)
    app.commit(hooks.job("migrate", "PreSync", "broken"))
    with kubelet.fail(app.namespace, "broken"):
        with start("-f", app.file) as agent:
            agent.logged("gave up after 2 tries")
        with start("-f", app.file, "--interval", "300ms") as agent:
            agent.logged("gave up after 2 tries")
            assert hooks.runs() == {"migrate": 2}
            assert "migrate" in agent.get("/api/v1/apps").json()["apps"][0]["error"]
            automate(app, retry={"limit": 0})
            agent.logged("gave up after 1 tries")
    assert hooks.runs() == {"migrate": 3}


@pytest.mark.parametrize("automated", [False, True])
def test_an_agent_that_has_not_seen_the_requested_commit_neither_swaps_nor_undoes_it(
    app, start, kubelet, state_namespace, automated
):
    workload, *routes = host_level(weight(30), pause(), **QUICK)
    app.deploy(workload, *routes, flags=["--wait"])
    if automated:
        automate(app)
    with kubelet.hold(app.namespace, "app:2") as held:
        app.deploy(with_image(workload, "app:2"))
        app.commit(secret(password="old"))
        with start("-f", app.file) as agent:
            agent.until(lambda: held.pods() and "cede-app-shop" in holders(app.cluster, state_namespace))
            agent.until_status("Synced" if automated else "OutOfSync")
            app.commit(secret(password="new"), *([config_map(level="1")] if automated else []))
            assert "asked to carry out" in app.sync().stderr
            agent.until_idle()
            assert app.get("Secret", "login")["data"] == {"password": "bmV3"}
            assert agent.metric("cede_syncs_total") == 1 + automated


def test_a_command_ends_its_sync_of_a_suspended_app_whose_lease_an_agent_holds(
    app, start, hooks, kubelet, state_namespace
):
    workload, *routes = host_level(weight(30), pause(), **QUICK)
    app.deploy(workload, *routes, flags=["--wait"])
    app.run("suspend", expect=0)
    with kubelet.hold(app.namespace, "app:2") as held:
        app.deploy(with_image(workload, "app:2"))
        with start("-f", app.file) as agent:
            agent.until(lambda: held.pods() and "cede-app-shop" in holders(app.cluster, state_namespace))
            app.commit(hooks.job("migrate", "PreSync"), config_map(level="1"))
            app.sync("--timeout", "30s")
    assert (level(app), hooks.runs()) == ("1", {"migrate": 1})
