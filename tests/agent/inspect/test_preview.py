"""`cede plan` foresees what a real run then does."""

from itertools import groupby

import pytest

from tests.support.apps import config_map, container, edited
from tests.support.rollouts import (
    deployment,
    destination,
    host_level,
    manifest,
    pause,
    rollout,
    service,
    weight,
    with_image,
)

HEADER = {
    "setHeaderRoute": {"name": "testers", "match": [{"headerName": "x-test", "headerValue": {"exact": "1"}}]}
}
STEPS = [weight(10), pause(1), HEADER, weight(60), pause()]


def planned(app, *flags, expect=1):
    [only] = app.run("plan", "-o", "json", *flags, expect=expect).json["apps"]
    return only


def distinct(sequence):
    return [each for each, _ in groupby(sequence)]


def planned_routes(plan):
    lanes = (stage["lanes"][0] for stage in plan["rollouts"][0]["stages"])
    return distinct([list(lane["weights"].values()), lane["managedRoutes"]] for lane in lanes)


def stored_routes(versions):
    return distinct(
        [[each.get("weight", 0) for each in http[-1]["route"]], [each["name"] for each in http[:-1]]]
        for http in (version["spec"]["http"] for version in versions)
    )


def shop(*steps):
    workload, route, *services = host_level(*steps, managed=["testers"], scaleDownDelaySeconds=0)
    route["spec"]["http"][0]["route"][0]["weight"] = 80
    route["spec"]["http"][0]["route"].append(destination("legacy", 20))
    return workload, route, *services


def test_the_planned_routes_are_those_that_a_run_stores(app, promises, requests):
    workload, *others = shop(*STEPS)
    first = app.commit(workload, *others)
    assert planned(app)["rollouts"][0]["effect"] == "deploys"
    app.sync("--wait")
    assert planned(app, expect=0)["rollouts"] == []
    app.commit(with_image(workload, "app:2"))
    with requests() as made:
        online, offline = planned(app), planned(app, "--against", first)
    assert made.writes == []
    app.sync("--wait")
    app.rollout("promote")
    stored = stored_routes(promises.history("VirtualService", "web"))
    assert planned_routes(online) == planned_routes(offline) == stored
    assert [[32, 48, 20], ["testers"]] in stored
    [forecast] = online["rollouts"]
    assert (forecast["effect"], forecast["promotions"], forecast["handedBack"]) == (
        "starts",
        1,
        [f"VirtualService {app.namespace}/web"],
    )


@pytest.mark.parametrize(("image", "effect"), [("app:3", "supersedes"), ("app:1", "reverts")])
def test_a_commit_in_mid_canary_is_foreseen_from_where_the_rollout_stands(app, promises, image, effect):
    workload, *others = shop(weight(25), pause())
    app.deploy(workload, *others, flags=["--wait"])
    app.deploy(with_image(workload, "app:2"), flags=["--wait"])
    assert planned(app, expect=0)["rollouts"][0]["effect"] == "continues"
    earlier = len(promises.history("VirtualService", "web")) - 1
    app.commit(with_image(workload, image))
    plan = planned(app)
    assert [plan["rollouts"][0][name] for name in ("effect", "serving", "superseded", "wanted")] == [
        effect,
        "app:1",
        "app:2",
        image,
    ]
    app.sync("--wait")
    if effect == "supersedes":
        app.rollout("promote")
    assert planned_routes(plan) == stored_routes(promises.history("VirtualService", "web")[earlier:])


@pytest.fixture
def offline(app, monkeypatch):
    """Commits two versions, and plans the second against the first with no cluster."""
    monkeypatch.setenv("KUBECONFIG", "/nonexistent")

    def plan(before, after, without=()):
        first = app.commit(*before)
        app.commit(*after, without=without)
        return planned(app, "--against", first, "--prune")

    return plan


def test_the_shortest_time_counts_pauses_and_analyses(offline):
    metric = {
        "name": "m",
        "count": 3,
        "interval": "1m",
        "initialDelay": "30s",
        "provider": {"web": {"url": "http://127.0.0.1:1"}},
    }
    template = manifest("argoproj.io/v1alpha1", "AnalysisTemplate", "check", {"metrics": [metric]})
    workload, *others = host_level(
        weight(20), pause("10m"), {"analysis": {"templates": [{"templateName": "check"}]}}, replicas=10
    )
    [forecast] = offline([workload, template, *others], [with_image(workload, "app:2")])["rollouts"]
    assert (forecast["shortest"], forecast["oldPodsGoneAt"]) == (750, 780)
    assert [stage["pods"] for stage in forecast["stages"] if stage["step"] == 2] == [
        {"app:1": 10, "app:2": 2}
    ]


def test_with_no_router_the_shares_are_those_of_the_pods(offline):
    workload = rollout(weight(25), pause(), replicas=4)
    [forecast] = offline([workload], [with_image(workload, "app:2")])["rollouts"]
    assert [stage["lanes"][0]["shares"] for stage in forecast["stages"] if stage["step"] == 2] == [
        {"app:1": 75, "app:2": 25}
    ]


def test_blue_green_switches_all_at_once(offline):
    workload = rollout(blue_green={"activeService": "active", "autoPromotionEnabled": False})
    [forecast] = offline([workload, service("active")], [with_image(workload, "app:2")])["rollouts"]
    assert distinct(stage["lanes"][0]["shares"] for stage in forecast["stages"]) == [
        {"app:1": 100},
        {"app:2": 100},
    ]


def test_edits_that_bypass_the_canary_and_late_prunes_are_named(app, offline):
    def using(workload, *names):
        return edited(
            workload,
            lambda it: container(it).update(envFrom=[{"configMapRef": {"name": name}} for name in names]),
        )

    workload, route, *services = host_level(weight(20), pause("1m"))
    before = [
        using(workload, "settings", "cfg-a"),
        route,
        *services,
        config_map(a="1"),
        config_map("cfg-a"),
        deployment("cache"),
    ]
    rerouted = edited(route, lambda it: it["spec"]["http"][0].update(timeout="1s"))
    after = [
        using(workload, "settings", "cfg-b"),
        rerouted,
        config_map(a="2"),
        config_map("cfg-b"),
        deployment("cache", image="cache:2"),
    ]
    plan = offline(before, after, without=[config_map("cfg-a")])
    reasons = {each["object"].split("/")[1]: each["why"] for each in plan["bypassing"]}
    assert reasons.keys() == {"settings", "web", "cache"}
    assert f"stable pods of Rollout {app.namespace}/web get this edit too" in reasons["settings"]
    assert "all users at once" in reasons["web"]
    assert [each["why"].rpartition(", ")[2] for each in plan["pruned"]] == ["after 1m30s"]
    for output in ("text", "markdown"):
        printed = app.run("plan", "--against", "HEAD~1", "--prune", "-o", output, expect=1).stdout
        assert "starts a rollout, 3 edits with no canary, 1 object to prune" in printed
        assert "80% web-stable, 20% web-canary" in printed


def test_steps_that_the_route_cannot_carry_are_an_error(app):
    workload, route, *services = host_level(weight(20))
    first = app.commit(workload, route, *services)
    app.commit(
        with_image(workload, "app:2"), edited(route, lambda it: it["spec"]["http"][0].update(name="other"))
    )
    assert "there is no route 'primary'" in planned(app, "--against", first, expect=2)["errors"][0]
