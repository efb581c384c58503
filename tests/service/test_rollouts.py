"""Rollouts under the agent, with the promise watcher on."""

from tests.service.steps import automate, holders, phase, weights
from tests.support.apps import edited
from tests.support.rollouts import host_level, pause, weight, with_image


def canary(*steps):
    return host_level(*steps, scaleDownDelaySeconds=0, abortScaleDownDelaySeconds=0)


def test_it_drives_a_canary_and_a_route_edit_lands_meanwhile(app, start, promises, inbox, state_namespace):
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

        app.cluster.patch(
            app.key("Rollout", "web"), {"status": {"pauseConditions": None}}, subresource="status"
        )
        agent.until(lambda: inbox.bodies and inbox.bodies[-1]["event"] == "handed-back")
        agent.until_status("Synced", health_status="Healthy")
        agent.until(lambda: "cede-app-shop" not in holders(app.cluster, state_namespace))
        assert agent.metric("cede_open_loans") == 0
    assert promises.percentages("VirtualService", "web") == [0, 20, 50, 100, 0]
    promises.check_handed_back()
    assert [each["event"] for each in inbox.bodies] == ["paused", "paused", "handed-back"]
    assert {(each["app"], each["rollout"]) for each in inbox.bodies} == {("shop", f"{app.namespace}/web")}
    assert "a-token" not in agent.output
