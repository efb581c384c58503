"""One app's slow rule or render holds up no other app."""

import os
import signal
from pathlib import Path

import yaml

from tests.agent.controller.steps import level
from tests.support.apps import config_map

AUTOMATED = {"automated": {}}


def rule(expression):
    return [{"kind": "ConfigMap", "jqPathExpressions": [expression]}]


def kill_with_children(agent):
    """A graceful stop would wait for the stuck apps, and a kill alone would leave jq spinning."""
    agent.process.send_signal(signal.SIGSTOP)
    for children in Path(f"/proc/{agent.process.pid}/task").glob("*/children"):
        for child in children.read_text().split():
            os.kill(int(child), signal.SIGKILL)
    agent.kill()


def test_a_commit_lands_while_neighbours_are_stuck_in_jq_and_in_helm(app, start, tmp_path):
    looping, rendering = app.sibling("looping"), app.sibling("rendering")
    app.configure(syncPolicy=AUTOMATED, ignoreDifferences=rule(".data.other"))
    looping.configure(syncPolicy=AUTOMATED, ignoreDifferences=rule("select(.data.loop) | until(false; .)"))
    patience = config_map("argocd-cmd-params-cm", **{"ignore.normalizer.jq.timeout": "200s"})
    app.file.with_name("settings.yaml").write_text(yaml.safe_dump(patience))
    # A stand-in for Helm, which waits on a pipe for ever.
    os.mkfifo(pipe := tmp_path / "pipe")
    (helm := tmp_path / "helm").write_text(f"#!/bin/sh\ntouch {tmp_path}/started\nexec cat {pipe}\n")
    helm.chmod(0o700)
    app.commit(config_map(level="1"))
    looping.commit(config_map("looping"))
    rendering.commit(config_map("rendering"))
    with start("-f", app.file.parent, env={"CEDE_HELM": str(helm), "CEDE_EXEC_TIMEOUT": "200"}) as agent:
        agent.until(lambda: level(app) == "1" and app.get("ConfigMap", "looping"))
        agent.until_idle()
        looping.commit(config_map("looping", loop="yes"))
        app.repo.commit({"rendering/Chart.yaml": "apiVersion: v2\nname: a\nversion: 1.0.0\n"})
        agent.push(app.repo.url)
        agent.until((tmp_path / "started").exists)
        for value in "23":
            app.commit(config_map(level=value))
            agent.push(app.repo.url)
            agent.until(lambda value=value: level(app) == value, timeout=30)
        assert not app.get("ConfigMap", "looping").get("data")
        kill_with_children(agent)


def test_a_prune_waits_for_a_siblings_slow_render_and_nothing_else_does(app, start, tmp_path):
    slow = app.sibling("slow")
    for each in (app, slow):
        each.configure(syncPolicy={"automated": {"prune": True}})
    # A stand-in for Helm, which renders what is written to a pipe.
    os.mkfifo(pipe := tmp_path / "pipe")
    (helm := tmp_path / "helm").write_text(f'#!/bin/sh\ncase "$*" in *template*) exec cat {pipe};; esac\n')
    helm.chmod(0o700)
    app.commit(config_map(level="1"), config_map("gone"), config_map("moved"))
    slow.commit(config_map("slow"))
    with start("-f", app.file.parent, env={"CEDE_HELM": str(helm), "CEDE_EXEC_TIMEOUT": "200"}) as agent:
        agent.until(lambda: level(app) == "1" and app.get("ConfigMap", "slow"))
        agent.until_idle()
        moved = app.get("ConfigMap", "moved")["metadata"]["uid"]
        app.repo.commit({"slow/Chart.yaml": "apiVersion: v2\nname: a\nversion: 1.0.0\n"})
        app.commit(config_map(level="2"), without=[config_map("gone"), config_map("moved")])
        agent.push(app.repo.url)
        with pipe.open("w") as rendered:
            agent.until(lambda: level(app) == "2", timeout=30)
            assert app.get("ConfigMap", "gone")
            yaml.safe_dump_all([config_map("slow"), config_map("moved")], rendered)
        agent.until(lambda: not app.get("ConfigMap", "gone"))
        agent.until_idle()
        assert app.get("ConfigMap", "moved")["metadata"]["uid"] == moved
        assert "failed" not in agent.output
