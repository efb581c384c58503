"""The agent's syncs, as a process against the real API server."""

import threading

import yaml

from tests.agent.controller.steps import automate, holders, level, tamper
from tests.support.apps import annotated, config_map, secret
from tests.support.remotes import GitServer
from tests.support.workloads import job

BROKEN = "apiVersion: v1\nkind: ConfigMap\nmetadata: [unclosed\n"


def test_it_syncs_at_its_interval_heals_and_at_rest_asks_nothing(app, start, requests, state_namespace):
    app.commit(config_map(level="1"), config_map("other", level="1"))
    flags = "--repo", app.repo.url, "--path", "deploy", "-n", app.namespace, "--name", "shop"
    with start(*flags, "--interval", "200ms", "--prune") as agent:
        agent.until(lambda: level(app) == "1")
        app.commit(config_map(level="2"))
        agent.until(lambda: level(app) == "2")
        agent.until_status("Synced", health_status="Healthy")

        with requests() as healing:
            tamper(app)
            agent.until(lambda: level(app) == "2")
            agent.until_status()
        assert {each.name for each in healing.all if each.namespace == app.namespace} == {"settings"}

        app.cluster.delete(app.key("ConfigMap", "settings"))
        agent.until(lambda: level(app) == "2")
        app.commit(without=[config_map("other")])
        agent.until(lambda: app.get("ConfigMap", "other") is None)
        agent.until_status()

        fetches = agent.metric("cede_git_fetches_total")
        with requests() as resting:
            agent.until(lambda: agent.metric("cede_git_fetches_total") > fetches + 4)
        assert [each for each in resting.all if each.verb != "watch" and each.resource != "leases"] == []
        assert agent.get("/healthz").status == 200
    assert holders(app.cluster, state_namespace) == {}
    assert all(line.startswith("{") for line in agent.lines)
    app.assert_converged()


def test_each_app_follows_its_own_policy(app, start):
    manual, healing = app.sibling("manual"), app.sibling("healing")
    automate(app)
    automate(healing, selfHeal=True)
    app.commit(config_map(level="1"), config_map("extra"))
    manual.commit(config_map("manual", level="1"))
    healing.commit(config_map("healing", level="1"))
    with start("-f", app.file.parent) as agent:
        agent.until_status()
        agent.until_status(app="healing")
        agent.until_status("OutOfSync", app="manual", automated="false")
        assert app.get("ConfigMap", "manual") is None

        tamper(app)
        agent.until_status("OutOfSync")
        healing.commit(config_map("healing", level="2"))
        agent.push(app.repo.url)
        agent.until(lambda: level(app, "healing") == "2")
        agent.until_idle()
        assert level(app) == "tampered", "a commit to another app is no reason to heal this one"

        app.commit(config_map("new"), without=[config_map("extra")])
        agent.push(app.repo.url)
        agent.until(lambda: level(app) == "1")
        agent.until_idle()
        assert app.get("ConfigMap", "extra"), "pruning is off"

        # A manual sync of a commit that the agent has not fetched is not undone.
        healing.deploy(config_map("healing", level="3"))
        agent.until(lambda: agent.metric("cede_git_fetches_total") > 3)
        agent.until_status(app="healing")
        assert level(app, "healing") == "3"
        assert agent.metric("cede_syncs_total", app="healing") == 2


def test_a_controller_that_keeps_changing_a_field_is_named_and_left_alone(app, start):
    automate(app, selfHeal=True)
    app.commit(config_map(level="1"), config_map("other", level="1"))
    with start("-f", app.file) as agent:

        def fight_until_it_backs_off():
            for _ in range(8):
                agent.until(lambda: level(app) == "1", "a heal")
                agent.until_status()
                tamper(app, manager="stubborn-operator")
                agent.until(lambda: level(app) == "1" or agent.metric("cede_app_contested_objects"))
                if level(app) != "1":
                    return
            raise AssertionError("the agent never backed off")

        fight_until_it_backs_off()
        complaint = agent.logged("keeps changing")
        assert (complaint["level"], complaint["app"]) == ("warning", "shop")
        assert "settings: stubborn-operator keeps changing data.level back" in complaint["message"]

        fight_until_it_backs_off()
        app.commit(config_map(level="2"))
        agent.push(app.repo.url)
        agent.until(lambda: level(app) == "2")


def test_a_failed_sync_is_retried_up_to_its_limit_and_told_once(app, start, inbox):
    automate(app, retry={"limit": 2, "backoff": {"duration": "50ms"}}, selfHeal=True)
    broken = app.commit(config_map(**{"not a key": "1"}))
    with start("-f", app.file, "--notify-format", "generic", env=inbox.env) as agent:
        agent.logged("gave up after 3 tries")
        agent.push(app.repo.url)
        agent.until_idle()
        assert agent.metric("cede_syncs_total", outcome="Failed") == 3

        app.commit(config_map(level="1"))
        agent.push(app.repo.url)
        agent.until_status()
    [notice] = inbox.bodies
    assert (notice["event"], notice["app"], notice["revision"]) == ("sync-failed", "shop", broken)
    assert "ConfigMap" in notice["message"]


def test_a_commit_that_does_not_render_leaves_the_last_one_in_force(app, start):
    automate(app, selfHeal=True, prune=True)
    app.commit(config_map(level="1"))
    with start("-f", app.file) as agent:
        agent.until_status()
        app.repo.commit({app.file_of(config_map()): BROKEN})
        agent.push(app.repo.url)
        agent.until_status("Unknown")
        assert agent.logged("configmap-settings.yaml")["level"] == "error"
        tamper(app)
        agent.until(lambda: level(app) == "1")


def test_an_object_that_moves_to_an_app_with_another_schedule_is_not_pruned(app, start):
    nightly = app.sibling("nightly")
    automate(app, prune=True)
    app.commit(config_map(level="1"), config_map("moving", level="1"))
    nightly.commit(config_map("nightly"))
    application = nightly.application(syncPolicy={"automated": {}})
    nightly.file.write_text(yaml.safe_dump(annotated(application, {"cede.dev/schedule": "0 0 29 2 *"})))
    with start("-f", app.file.parent, "--interval", "200ms") as agent:
        agent.until_status()
        agent.until_status(app="nightly")
        before = app.get("ConfigMap", "moving")
        moving = config_map("moving", level="2")
        app.repo.commit(
            {app.file_of(moving): None, nightly.file_of(moving): moving, "deploy/new.yaml": config_map("new")}
        )
        agent.until(lambda: app.get("ConfigMap", "new"))
        agent.until_status()
        assert app.get("ConfigMap", "moving") == before

        agent.push(app.repo.url)
        agent.until(lambda: level(app, "moving") == "2")
        assert app.get("ConfigMap", "moving")["metadata"]["uid"] == before["metadata"]["uid"]


def test_changed_files_are_taken_up_and_broken_ones_are_not(app, start):
    app.commit(config_map(level="1"))
    with start("-f", app.file.parent) as agent:
        agent.until_status("OutOfSync")
        automate(app, selfHeal=True)
        agent.until_status("Synced")

        app.file.write_text(BROKEN)
        assert "shop.yaml" in agent.logged("the last good one stays")["message"]
        assert agent.metric("cede_config_valid") == 0
        tamper(app)
        agent.until(lambda: level(app) == "1")

        app.file.unlink()
        app.sibling("other").commit(config_map("other"))
        agent.until(lambda: [each.labels["app"] for each in agent.samples("cede_app_info")] == ["other"])
        assert agent.metric("cede_config_valid") == 1
        assert level(app) == "1", "removing an Application deletes nothing"


def test_a_hung_remote_and_a_waiting_hook_delay_no_other_app(app, start, tmp_path):
    hooked, released = app.sibling("hooked"), threading.Event()
    automate(app)
    automate(hooked)
    hook = annotated(job(app.namespace, "migrate"), {"hook": "PreSync"})
    hook["spec"]["suspend"] = True
    hooked.commit(hook, config_map("hooked"))
    app.commit(config_map(level="1"))
    with GitServer(tmp_path) as server:
        server.before_answer = lambda: released.wait(120)
        app.sibling("hung").configure(source={"repoURL": f"{server.url}/repo", "path": "deploy"})
        try:
            with start("-f", app.file.parent, "--concurrency", "1", env={"no_proxy": "127.0.0.1"}) as agent:
                agent.until(lambda: app.get("Job", "migrate"))
                app.commit(config_map(level="2"))
                agent.push(app.repo.url)
                agent.until(lambda: level(app) == "2")
            assert agent.log[-1]["message"] == "stopped"
        finally:
            released.set()
    assert app.get("ConfigMap", "hooked") is None


def test_a_sync_that_waits_for_a_wave_gives_way_to_a_manual_sync_and_to_a_new_commit(app, start):
    never_done = job(app.namespace, "slow")
    never_done["spec"]["suspend"] = True

    def later(value):
        return annotated(config_map(level=value), {"sync-wave": "1"})

    automate(app, prune=True)
    app.commit(never_done, later("1"))
    with start("-f", app.file) as agent:
        agent.logged("waiting for Job")
        app.deploy(config_map(level="2"), without=[never_done])
        agent.until(lambda: app.get("Job", "slow") is None, "a prune, after a new look at Git")
        agent.until_status()
        assert level(app) == "2"

        app.commit(never_done, later("3"))
        agent.push(app.repo.url)
        agent.until(lambda: app.get("Job", "slow"))
        app.commit(config_map(level="4"))
        agent.push(app.repo.url)
        agent.logged("superseded the sync")
        agent.until(lambda: level(app) == "4")


def test_a_new_secret_value_in_git_is_a_commit_and_not_drift(app, start):
    automate(app)
    app.deploy(secret(token="a"))
    with start("-f", app.file) as agent:
        agent.until_status()
        app.commit(secret(token="b"))
        agent.push(app.repo.url)
        agent.until(lambda: app.get("Secret", "login")["data"] == {"token": "Yg=="})
