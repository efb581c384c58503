"""Today's agent takes over from the first release, whose real code comes from the repository's history."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from cede.agent.rollout import control
from cede.agent.sandbox.sandbox import Sandbox
from cede.agent.store.records import RecordStore
from cede.config.manifest import ObjectKey, dig, labels, uid
from tests.agent.controller.steps import level, weights
from tests.agent.operations.runners import Hooks
from tests.faults.simulation.commits import MetricServer
from tests.support.agent import Agent
from tests.support.apps import App, config_map, container, edited
from tests.support.gitrepo import GitRepo
from tests.support.rollouts import deployment, host_level, manifest, pause, weight, with_image
from tests.support.waiting import wait_for

RELEASE = "25987ae"
STATE = "cede-system"
AUTOMATED = {"automated": {"prune": True, "selfHeal": True}}
KINDS = [("", "Pod"), ("", "ConfigMap"), ("", "Service"), ("batch", "Job"), ("apps", "ReplicaSet")]
KINDS += [("apps", "Deployment"), ("argoproj.io", "Rollout"), ("networking.istio.io", "VirtualService")]


@pytest.fixture
def released(tmp_path):
    """The environment in which `cede` is that release."""
    root, command = Path(__file__).parents[2], ["git", "-c", "safe.directory=*", "archive", RELEASE]
    archive = subprocess.run(command, cwd=root, capture_output=True, timeout=60)
    if archive.returncode:
        pytest.skip(f"this checkout's history does not hold {RELEASE}")
    (folder := tmp_path / "released").mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True, timeout=60)
    env = {"PYTHONPATH": str(folder / ".typecheck")}
    where = [sys.executable, "-c", "import cede.agent; print(cede.agent.__file__)"]
    assert subprocess.check_output(where, env=env, text=True).startswith(str(folder))
    return env


def with_nulls(workload):
    """As `kubectl create -o yaml` and many charts write them."""

    def change(each):
        each["metadata"]["creationTimestamp"] = None
        each["spec"]["template"]["metadata"]["creationTimestamp"] = None
        container(each)["resources"] = None

    return edited(workload, change)


def canary_of(hooks, server, image):
    provider = {"web": {"url": f"http://127.0.0.1:{server.server_port}/", "jsonPath": "{$.errors}"}}
    metric = {"name": "errors", "interval": "2s", "successCondition": "result == 0", "provider": provider}
    options = {
        "replicas": 1,
        "scaleDownDelaySeconds": 0,
        "analysis": {"templates": [{"templateName": "check"}]},
    }
    rollout, *routing = host_level(weight(30), pause(), **options)
    return [
        *map(with_nulls, [with_image(rollout, image), hooks.job("migrate-", "PreSync")]),
        *map(with_nulls, [hooks.job("prepare", "PreSync"), hooks.job("smoke", "PostSync")]),
        hooks.job("seed", "PreSync", hook_delete_policy="HookSucceeded"),
        *routing,
        manifest("argoproj.io/v1alpha1", "AnalysisTemplate", "check", {"metrics": [metric]}),
    ]


def everything(app):
    """An object's generation rises with any change to its spec.

    A Rollout's is left out: the sync that was cut short applies it again, and that drops its nulls.
    """
    found = [each for kind in KINDS for each in app.cluster.list(*kind, app.namespace)]
    return {
        str(ObjectKey.of(each)): (
            uid(each),
            each["kind"] == "Rollout" or each["metadata"].get("generation"),
            each.get("data"),
        )
        for each in found
        if "deletionTimestamp" not in each["metadata"]
    }


def analysis_of(app):
    return app.get("Rollout", "web")["metadata"]["annotations"]["cede.dev/rollout-state"]


@pytest.mark.timeout(600)
def test_an_upgrade_restarts_no_pod_moves_no_weight_and_runs_no_hook_again(released, tmp_path):
    with Sandbox() as sandbox, MetricServer() as server:  # With cede's own CRD, which stores nulls.
        cluster, repo = sandbox.cluster, GitRepo(tmp_path / "repo")
        names = "resting", "blocked", "timed-out", "suspended", "parent", "child"
        apps = [App(None, repo, cluster, sandbox.create_namespace(x), None, x, x) for x in names]
        resting, blocked, timed_out, suspended, parent, child = apps
        hooks = {app: Hooks(cluster, app.namespace) for app in apps[:3]}

        def old(*arguments):
            flags = "--kubeconfig", sandbox.kubeconfig, "-f", resting.file.parent, "--settle", "0"
            command = [
                sys.executable,
                "-c",
                "from cede.agent.cli.main import main; main()",
                *arguments,
                *flags,
            ]
            env = released | {
                "PATH": "/usr/bin:/bin:/usr/local/bin",
                "CEDE_CACHE_DIR": str(tmp_path / "cache"),
            }
            return subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)

        def summary(app):
            return RecordStore(cluster, STATE).load(app.name).summary

        def phase(app):
            return dig(app.get("Rollout", "web"), "status", "phase")

        for app in apps:
            app.configure(syncPolicy=AUTOMATED)
        labelled = {
            "syncOptions": ["CreateNamespace=true"],
            "managedNamespaceMetadata": {"labels": {"a": "b"}},
        }
        resting.configure(syncPolicy=AUTOMATED | labelled)
        timed_out.configure()
        child.file.unlink()
        for app in hooks:
            app.commit(*canary_of(hooks[app], server, "app:1"))
        resting.commit(with_nulls(deployment("worker", replicas=1)))
        suspended.commit(config_map(level="1"))
        child.commit(config_map(level="1"))
        parent.commit(child.application(syncPolicy=AUTOMATED), config_map())

        with Agent(sandbox, STATE, "-f", resting.file.parent, env=released) as agent:
            assert (ended := old("sync", "timed-out", "--wait")).returncode == 0, ended
            agent.until(lambda: all(summary(app).revision for app in apps), "the first syncs", 120)
            assert all(each.runs()["smoke"] == 1 for each in hooks.values())
            assert (ended := old("suspend", "suspended")).returncode == 0, ended
            suspended.commit(config_map(level="2"))
            for app in (blocked, timed_out):
                app.commit(*canary_of(hooks[app], server, "app:2"))
            agent.push(repo.url)

            def times_out_on_the_canary():
                old("sync", "timed-out", "--wait", "--timeout", "5s")
                return "Rollout" in summary(timed_out).history[0].message

            wait_for(times_out_on_the_canary, timeout=120)
            agent.until(lambda: phase(blocked) == phase(timed_out) == "Paused", "the canaries")
            agent.kill()
        timed_out.configure(syncPolicy=AUTOMATED)
        before = {app.name: everything(app) for app in apps}
        runs = {app: each.runs() for app, each in hooks.items()}
        assert runs[blocked] == {"migrate-": 2, "prepare": 2, "seed": 2, "smoke": 1}
        histories = {app: summary(app).history for app in (resting, suspended, parent, child)}

        with Agent(sandbox, STATE, "-f", resting.file.parent) as agent:
            for app in (resting, parent, child):
                agent.until(lambda app=app: agent.metric("cede_app_info", app=app.name, sync_status="Synced"))
            for app in (blocked, timed_out):
                key, measured = app.key("Rollout", "web"), analysis_of(app)
                agent.until(lambda app=app, key=key: (x := summary(app).running) and x.awaited == (key,))
                agent.until(lambda app=app, measured=measured: analysis_of(app) != measured, "a measurement")
                assert weights(app) == [70, 30]
            assert {app.name: hooks[app].runs() for app in hooks} == {app.name: runs[app] for app in hooks}
            assert {app.name: everything(app) for app in apps} == before
            assert {app: summary(app).history for app in histories} == histories
            assert level(suspended) == "1"
            assert labels(cluster.get(ObjectKey("", "Namespace", "", "resting")))["a"] == "b"

            for app in (blocked, timed_out):
                control.promote(cluster, app.key("Rollout", "web"))
            for app in (blocked, timed_out):
                agent.until(lambda app=app: summary(app).operation.outcome, "the sync to end")
                assert (summary(app).operation.outcome, weights(app)) == ("Succeeded", [100, 0])
                assert hooks[app].runs() == runs[app] | {"smoke": 2}


def test_a_zero_that_was_stored_for_a_null_stays_until_git_changes_its_object(released, app):
    def limited(image):
        resources = {"limits": {"memory": None}}
        return edited(deployment(replicas=0, image=image), lambda x: container(x).update(resources=resources))

    def stored():
        return container(app.get("Deployment", "web"))["resources"]

    app.commit(limited("app:1"))
    command = [sys.executable, "-c", "from cede.agent.cli.main import main; main()", "sync", *app.flags]
    subprocess.run(command, env=os.environ | released, check=True, timeout=120)
    assert stored() == {"limits": {"memory": "0"}}
    assert app.diff().actions() == {}
    app.tamper("Deployment", "web", lambda each: each["spec"].update(replicas=1))
    app.deploy(config_map())
    assert (stored(), app.get("Deployment", "web")["spec"]["replicas"]) == ({"limits": {"memory": "0"}}, 0)
    app.assert_converged()
    app.deploy(limited("app:2"))
    assert stored() == {}
