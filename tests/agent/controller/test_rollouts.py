"""Rollouts under the agent, with the promise watcher on."""

from cede.agent.rollout import control
from tests.agent.controller.steps import automate, holders, phase, weights
from tests.support.apps import config_map, container, edited, managers
from tests.support.rollouts import host_level, pause, rollout, weight, with_image


def canary(*steps):
    return host_level(*steps, scaleDownDelaySeconds=0, abortScaleDownDelaySeconds=0)


def test_it_drives_a_canary_and_a_route_edit_lands_meanwhile(
    app, start, promises, inbox, state_namespace, requests
):
    workload, route, *services = canary(weight(20), pause(), weight(50), pause("1s"))
    automate(app, selfHeal=True)
    app.commit(workload, route, *services)
    with start("-f", app.file, env=inbox.env) as agent:
        agent.until(lambda: phase(app) == "Healthy")
        app.commit(with_image(workload, "app:2"))
        agent.push(app.repo.url)
        agent.until(lambda: agent.metric("cede_rollout_waiting_for_user"))
        assert agent.metric("cede_rollout_canary_weight", app="shop", rollout="web") == 20
        ages = agent.samples("cede_loan_age_seconds")
        assert [each.labels["route"] for each in ages] == [f"VirtualService {app.namespace}/web"]

        app.commit(edited(route, lambda each: each["spec"]["http"][0].update(timeout="3s")))
        agent.push(app.repo.url)
        agent.until(lambda: app.get("VirtualService", "web")["spec"]["http"][0].get("timeout"))
        assert weights(app) == [80, 20]

        with requests() as made:
            control.promote(app.cluster, app.key("Rollout", "web"))
            agent.until(lambda: inbox.bodies and inbox.bodies[-1]["event"] == "handed-back")
        assert {each.resource for each in made.all if each.verb == "list"} <= {"replicasets", "pods"}
        agent.until_status("Synced", health_status="Healthy")
        agent.until(lambda: "cede-app-shop" not in holders(app.cluster, state_namespace))
        assert agent.metric("cede_open_loans") == 0
    assert promises.percentages("VirtualService", "web") == [0, 20, 50, 100, 0]
    promises.check_handed_back()
    assert [each["event"] for each in inbox.bodies] == ["paused", "paused", "handed-back"]
    assert {(each["app"], each["rollout"]) for each in inbox.bodies} == {("shop", f"{app.namespace}/web")}
    assert "a-token" not in agent.output
    assert {each.get("app") for each in agent.log if each["message"].startswith("Rollout ")} == {"shop"}


def test_a_child_apps_rollout_aborts_after_a_restart_without_git(app, start, promises, inbox, tmp_path):
    workload, *routes = canary(weight(20), pause())
    root = app.sibling("root")
    app.commit(workload, *routes)
    root.commit(app.application(syncPolicy={"automated": {"prune": True}}))
    with start("-f", root.file) as agent:
        agent.until(lambda: phase(app) == "Healthy")
        app.commit(with_image(workload, "app:2"))
        agent.push(app.repo.url)
        agent.until(lambda: agent.metric("cede_rollout_waiting_for_user"))
        promises.check()
        agent.kill()

    away = app.repo.path.rename(tmp_path / "away")
    empty_disk = "--cache-dir", tmp_path / "empty"
    with start("-f", root.file, *empty_disk, "--notify-format", "slack", env=inbox.env) as agent:
        agent.until(lambda: agent.metric("cede_git_failures_total"))
        control.abort(app.cluster, app.key("Rollout", "web"))
        agent.until(lambda: len(inbox.bodies) == 2)
    away.rename(app.repo.path)
    assert weights(app) == [100, 0]
    promises.check_handed_back()
    assert inbox.bodies[0]["text"].startswith(f"shop, rollout {app.namespace}/web: aborted: ")


def test_a_followed_rollout_is_handed_back_without_deploying_an_unsynced_commit(app, start):
    workload, route, *services = canary(weight(20), pause())
    key = app.key("Rollout", "web")

    def act_as_argo(stable, share):
        def shift(live):
            for each, number in zip(live["spec"]["http"][0]["route"], (100 - share, share), strict=True):
                each["weight"] = number

        app.tamper("VirtualService", "web", shift, "rollouts-controller")
        status = {"stableRS": stable, "currentPodHash": "new", "phase": "Healthy" if share == 0 else "Paused"}
        app.cluster.patch(key, {"status": status}, "rollouts-controller", subresource="status")

    app.deploy(workload, route, *services)
    app.commit(edited(route, lambda each: each["spec"]["http"][0].update(timeout="3s")))
    act_as_argo("old", 20)
    with start("-f", app.file) as agent:
        agent.until(lambda: agent.metric("cede_rollout_canary_weight") == 20)
        agent.until_status("OutOfSync")
        assert "rollouts-controller" in managers(app.get("VirtualService", "web"))

        act_as_argo("new", 0)
        agent.logged("is as Git has it again")
    live = app.get("VirtualService", "web")
    assert (managers(live), live["spec"]) == ({"cede"}, route["spec"])


def test_what_pruning_kept_for_the_old_revision_goes_when_its_pods_have(app, start):
    workload = rollout(pause(), replicas=1)

    def using(name):
        return edited(
            workload, lambda each: container(each).update(envFrom=[{"configMapRef": {"name": name}}])
        )

    automate(app, prune=True)
    app.commit(using("old"), config_map("old"))
    with start("-f", app.file) as agent:
        agent.until(lambda: phase(app) == "Healthy")
        app.commit(using("new"), config_map("new"), without=[config_map("old")])
        agent.push(app.repo.url)
        agent.until(lambda: agent.metric("cede_rollout_waiting_for_user"))
        agent.until_idle()
        assert app.get("ConfigMap", "old")
        app.rollout("promote")
        agent.until(lambda: app.get("ConfigMap", "old") is None)
