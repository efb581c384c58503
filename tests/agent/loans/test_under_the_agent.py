"""The agent looks at only some of its cached Rollouts for each app, and must miss none that matters."""

from tests.support.agent import Agent
from tests.support.rollouts import destination, host_level, virtual_service, weight


def test_a_route_rests_at_zero_for_another_apps_rollout(app, sandbox, state_namespace):
    workload, route, *services = host_level(weight(20))
    app.deploy(route, *services)
    owner = app.sibling("owner")
    workload["metadata"]["name"] = "storefront"
    owner.deploy(workload, flags=["--wait"])
    app.configure(syncPolicy={"automated": {}})
    uneven = virtual_service(destination("web-stable", 80), destination("web-canary", 20))
    uneven["spec"]["http"][0]["timeout"] = "3s"
    app.commit(uneven)
    with Agent(sandbox, state_namespace, "-f", app.file) as agent:
        agent.until_status()
    [live] = app.get("VirtualService", "web")["spec"]["http"]
    assert (live["timeout"], [each.get("weight", 0) for each in live["route"]]) == ("3s", [100, 0])
