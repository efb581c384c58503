"""`argocd-cm`, `--health-scripts` and Jsonnet, on the real API server."""

import json

import yaml

from cede.config.secrets import LAST_APPLIED_ANNOTATION
from tests.support.agent import Agent
from tests.support.apps import annotated, config_map, edited
from tests.support.waiting import wait_for

BY_STATE = "return {status = obj.data.state or 'Progressing', message = 'by the script'}"


def configure(app, data):
    """In the Application's own file, which is all that the runners are given."""
    others = [each for each in yaml.safe_load_all(app.file.read_text()) if each["kind"] != "ConfigMap"]
    app.file.write_text(yaml.safe_dump_all([*others, config_map("argocd-cm", **data)]))


def test_a_script_decides_when_hooks_and_waves_are_done(app, runner, monkeypatch, tmp_path):
    (folder := tmp_path / "scripts/ConfigMap").mkdir(parents=True)
    (folder / "health.lua").write_text(BY_STATE)
    monkeypatch.setenv("CEDE_HEALTH_SCRIPTS", str(folder.parent))
    hook, first = annotated(config_map("hook", a="b"), {"hook": "PreSync"}), config_map("first", a="b")
    app.commit(hook, first, annotated(config_map("second", state="Degraded"), {"sync-wave": "1"}))
    runner.begin()
    for name, following in (("hook", "first"), ("first", "second")):
        key = app.key("ConfigMap", name)
        wait_for(lambda key=key: (running := runner.summary().operation) and running.awaited == (key,))
        assert app.get("ConfigMap", following) is None
        app.tamper("ConfigMap", name, lambda each: each["data"].update(state="Healthy"))
    runner.outcome()
    [status] = app.run("status", "-o", "json").json["apps"]
    assert [(each["health"], each["message"]) for each in status["objects"]] == [
        ("Healthy", "by the script"),
        ("Degraded", "by the script"),
    ]


def test_the_agent_takes_up_a_changed_script(app, sandbox, state_namespace):
    app.deploy(config_map(state="Suspended"))
    configure(app, {"resource.customizations.health.ConfigMap": BY_STATE})
    with Agent(sandbox, state_namespace, "-f", app.file) as agent:
        agent.until_status(health_status="Suspended")
        configure(app, {"resource.customizations.health.ConfigMap": "error('broken')"})
        agent.until_status(health_status="Unknown")


def test_argo_cds_tracking_label_is_no_difference_and_stays(app):
    def labelled(manifest, value):
        return edited(manifest, lambda each: each["metadata"].update(labels={"example.org/app": value}))

    in_git = config_map("plain", a="b"), labelled(config_map("charted", a="b"), "release")
    for manifest in in_git:
        sent = labelled(app.placed(manifest), app.name)
        app.cluster.create(annotated(sent, {LAST_APPLIED_ANNOTATION: json.dumps(sent)}), "argocd-controller")
    app.commit(*in_git)
    assert len([each for each in app.diff().changes() if "labels" in each]) == 2

    configure(app, {"application.instanceLabelKey": "example.org/app"})
    diff = app.diff()
    assert (diff.changes(), diff.exit_code) == ({}, 0)
    assert "Argo CD's app shop still claims 2" in diff.warnings
    app.sync()
    app.deploy(*(edited(each, lambda x: x["data"].update(a="c")) for each in in_git))
    app.assert_converged()
    for name in ("plain", "charted"):
        assert app.get("ConfigMap", name)["metadata"]["labels"] == {"example.org/app": "shop"}


def test_jsonnet_that_fails_or_never_ends_prunes_nothing_and_holds_up_no_other_app(
    app, sandbox, state_namespace
):
    blog = app.sibling("blog")
    for each in (app, blog):
        each.configure(syncPolicy={"automated": {"prune": True, "allowEmpty": True}})
    app.repo.commit(
        {"deploy/a.jsonnet": "import '../a.libsonnet'", "a.libsonnet": json.dumps(config_map("a"))}
    )
    blog.commit(config_map("posts", level="1"))
    with Agent(sandbox, state_namespace, "-f", app.file.parent, env={"CEDE_EXEC_TIMEOUT": "120"}) as agent:
        agent.until(lambda: app.get("ConfigMap", "a") and app.get("ConfigMap", "posts"))
        app.repo.commit({"a.libsonnet": "error 'not today'"})
        agent.push(app.repo.url)
        agent.until(lambda: "not today" in agent.output)
        app.repo.commit({"a.libsonnet": "local f(n) = if n == 0 then 0 else f(n - 1) + f(n - 1); f(99)"})
        blog.commit(config_map("posts", level="2"))
        agent.push(app.repo.url)
        agent.until(lambda: app.get("ConfigMap", "posts")["data"] == {"level": "2"})
    assert app.get("ConfigMap", "a")
