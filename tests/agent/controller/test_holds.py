"""Suspension and sync windows, for the agent and for a manual sync."""

import yaml

from tests.agent.controller.steps import automate, level, tamper
from tests.support.apps import config_map

ALWAYS = {"kind": "deny", "schedule": "* * * * *", "duration": "1h", "applications": ["sh*"]}


def write_project(app, *windows):
    project = {
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "AppProject",
        "metadata": {"name": "default"},
        "spec": {
            "syncWindows": list(windows),
            "sourceRepos": ["*"],
            "destinations": [{"server": "*", "namespace": "*"}],
        },
    }
    file = app.file.with_name("project.yaml")
    file.write_text(yaml.safe_dump(project))
    return file


def test_the_agent_waits_for_a_window_and_for_a_resume(app, start, cede):
    automate(app, selfHeal=True)
    app.commit(config_map(level="1"))
    write_project(app, ALWAYS)
    with start("-f", app.file.parent) as agent:
        agent.until_status("OutOfSync")
        assert (level(app), agent.metric("cede_app_held")) == (None, 1)
        write_project(app)
        agent.until_status("Synced")

        assert "suspended since" in cede("suspend", "shop", "--reason", "a failover").stdout
        agent.until(lambda: agent.metric("cede_app_suspended"))
        tamper(app)
        agent.until_status("OutOfSync")
        assert level(app) == "tampered"

        assert cede("resume", "shop").stdout == "shop: resumed\n"
        agent.until(lambda: level(app) == "1")


def test_a_suspension_is_shown_and_a_manual_sync_only_warns_of_it(app, cede):
    app.commit(config_map(level="1"))
    app.run("suspend", "--reason", "a failover", expect=0)
    assert "a failover. This sync goes ahead" in app.sync().stderr
    assert level(app) == "1"
    assert "Synced (suspended)" in app.run("status", expect=0).stdout
    [status] = cede("status", "-o", "json").json["apps"]
    assert status["suspended"] and status["holds"][0].endswith("a failover")

    cede("resume", "shop")
    assert cede("resume", "shop").stdout == "shop: was not suspended\n"
    assert "suspended" not in app.run("status").output
    typo = cede("suspend", "shpo")
    assert typo.exit_code == 2 and "The apps are: shop" in typo.stderr
    assert cede("suspend").exit_code == 2


def test_a_manual_sync_needs_the_windows_leave(app, requests):
    app.commit(config_map(level="1"))
    project = write_project(app, ALWAYS | {"description": "the freeze"})
    with requests() as made:
        assert "is open: the freeze" in app.sync("-f", project, expect=2).stderr
    assert made.writes == []
    assert "agents do not sync it: the deny window" in app.run("status", "-f", project).stdout

    write_project(app, ALWAYS | {"schedule": "often", "manualSync": True})
    assert "not a cron expression" in app.sync("-f", project, expect=2).stderr
    write_project(app, ALWAYS | {"manualSync": True})
    app.sync("-f", project)
    assert level(app) == "1"


def test_suspending_a_parent_holds_its_grandchild(app, start, cede, requests):
    automated = {"syncPolicy": {"automated": {"selfHeal": True}}}
    root, team = app.sibling("root"), app.sibling("team")
    root.configure(**automated)
    root.commit(team.application(**automated))
    team.commit(app.application(**automated))
    app.commit(config_map(level="1"))

    def verdict():
        with requests() as made:
            report = cede("doctor", "--migration", "-f", root.file, "-o", "json").json
        assert report["comparedWithCluster"] and made.writes == []
        return report["apps"][-1]["verdict"]

    assert verdict() == "ready with a difference"
    with start("-f", root.file) as agent:
        agent.until_status("Synced")
        assert verdict() == "ready"
        agent.until(lambda: len(cede("status", "-o", "json").json["apps"]) == 3)
        cede("suspend", "root")
        agent.until(lambda: agent.metric("cede_app_suspended", app="shop"))
        tamper(app)
        agent.until_status("OutOfSync")
    for flags in ((), ("-f", root.file)):
        [status] = cede("status", "shop", *flags, "-o", "json").json["apps"]
        assert status["suspended"] and "with its parent root" in status["holds"][0]
    assert "still suspended with its parent root" in cede("resume", "shop").stderr

    automate(app, selfHeal=True)
    with start("-f", app.file) as agent:  # It knows of the parents from their records alone.
        agent.until_status("OutOfSync")
        assert level(app) == "tampered"
        cede("resume", "root")
        agent.until(lambda: level(app) == "1")
