"""The agent's syncs, as a process against the real API server."""

from tests.service.steps import holders, level, tamper
from tests.support.apps import config_map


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
