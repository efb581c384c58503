"""After a rollout the route is Git's again, and during one Git's edits land without moving traffic."""

import pytest

from cede.config.names import HASH_LABEL, LOANS_ANNOTATION
from tests.support.apps import annotated, container, edited, managers
from tests.support.rollouts import (
    deployment,
    destination,
    destination_rule,
    host_level,
    pause,
    subset_level,
    weight,
    with_image,
)

QUICK = {"replicas": 1, "scaleDownDelaySeconds": 0, "abortScaleDownDelaySeconds": 1}
TRUST_ROLLOUTS = {"managedFieldsManagers": ["rollouts-controller"]}
PREFIX = "VirtualService/web spec.http[name=primary].match[0].uri.prefix"


def shop(*steps):
    rollout, route, *services = host_level(*steps, **QUICK)
    route["spec"]["http"].append({"name": "static", "route": [{"destination": {"host": "assets"}}]})
    return rollout, route, services


def with_prefix(route, prefix):
    return edited(route, lambda each: each["spec"]["http"][0]["match"][0]["uri"].update(prefix=prefix))


def with_env(rollout, value):
    return edited(rollout, lambda each: container(each).update(env=[{"name": "LEVEL", "value": value}]))


def weights(app):
    return [each.get("weight", 0) for each in app.get("VirtualService", "web")["spec"]["http"][0]["route"]]


def shift_as_argo(app, canary):
    def shift(route):
        for each, share in zip(route["spec"]["http"][0]["route"], (100 - canary, canary), strict=True):
            each["weight"] = share

    app.tamper("VirtualService", "web", shift, "rollouts-controller", "v1alpha3")


def assert_route_is_gits(app, route):
    live = app.get("VirtualService", "web")
    assert live["spec"] == route["spec"]
    assert managers(live) == {"cede"}
    assert LOANS_ANNOTATION not in live["metadata"].get("annotations", {})


def assert_next_edit_syncs(app, route):
    route = with_prefix(route, "/later")
    app.commit(route)
    diff = app.diff()
    assert (diff.exit_code, diff.changes("desired"), diff.changes()) == (
        1,
        {PREFIX: "/later"},
        {PREFIX: "git"},
    )
    app.sync()
    assert_route_is_gits(app, route)
    app.assert_converged()


@pytest.fixture(params=[[TRUST_ROLLOUTS], []], ids=["trusting the rollout manager", "with no rule"])
def any_rules(request, app):
    app.ignore(*request.param, options=["CreateNamespace=true"])


def test_a_git_edit_syncs_after_a_promotion(app, any_rules, promises):
    rollout, route, services = shop(weight(50), pause(1))
    app.deploy(rollout, route, *services, flags=["--wait"])
    app.deploy(with_env(rollout, "debug"), flags=["--wait"])
    assert promises.percentages("VirtualService", "web")[:2] == [0, 50]
    assert_route_is_gits(app, route)
    assert sorted(
        each["spec"]["replicas"] for each in app.cluster.list("apps", "ReplicaSet", app.namespace)
    ) == [0, 1]
    assert_next_edit_syncs(app, route)
    promises.check_handed_back()


def test_a_git_edit_syncs_after_an_abort(app, any_rules, promises):
    rollout, route, services = shop(weight(50), pause())
    app.deploy(rollout, route, *services, flags=["--wait"])
    app.deploy(with_env(rollout, "debug"), flags=["--wait"])
    assert weights(app) == [50, 50]
    app.rollout("abort")
    assert_route_is_gits(app, route)
    assert_next_edit_syncs(app, route)
    assert "Git wants" in app.sync("--wait", expect=1).stdout
    assert promises.percentages("VirtualService", "web") == [0, 50, 0]


def test_an_edit_in_mid_canary_lands_while_the_weights_hold(app, any_rules, promises):
    rollout, route, services = shop(weight(50), pause())
    app.deploy(rollout, route, *services, flags=["--wait"])
    app.deploy(with_env(rollout, "debug"), flags=["--wait"])
    route = with_prefix(route, "/during")
    app.commit(route)
    diff = app.diff()
    assert diff.changes() == {PREFIX: "git"}
    assert [loan["percent"] for loan in diff.objects["VirtualService/web"]["loans"]] == [50]
    with promises.traffic_held():
        app.sync()
    assert app.get("VirtualService", "web")["spec"]["http"][0]["match"] == [{"uri": {"prefix": "/during"}}]
    app.rollout("promote")
    assert_route_is_gits(app, route)
    assert_next_edit_syncs(app, route)


@pytest.mark.parametrize("first_owner", ["argocd-controller", "kubectl-client-side-apply"])
@pytest.mark.parametrize("edited_first", [False, True], ids=["then an edit", "with an edit waiting"])
def test_a_stale_entry_from_before_cede_is_cleared(app, any_rules, first_owner, edited_first):
    rollout, route, services = shop(weight(50), pause(1))
    app.cluster.create(app.placed(route), first_owner)
    shift_as_argo(app, 50)
    shift_as_argo(app, 0)
    route = with_prefix(route, "/waiting") if edited_first else route
    app.commit(rollout, route, *services)
    diff = app.diff()
    assert diff.objects["VirtualService/web"]["staleManagers"] == ["rollouts-controller"]
    assert diff.changes("desired") == ({PREFIX: "/waiting"} if edited_first else {})
    app.sync("--wait")
    assert_route_is_gits(app, route)
    assert_next_edit_syncs(app, route)


@pytest.mark.parametrize(("stable", "during"), [(100, [50, 50, 20]), (80, [40, 40, 20])])
def test_other_destinations_keep_their_weight_and_their_subsets(app, promises, stable, during):
    rollout, route, rule, service = subset_level(weight(50), pause(), **QUICK)
    rule["spec"]["subsets"].append({"name": "legacy", "labels": {"version": "0"}})
    destinations = route["spec"]["http"][0]["route"]
    destinations[0]["weight"] = stable
    destinations.append(destination("other", 20, "canary"))
    app.deploy(rollout, route, rule, service, destination_rule("other"), flags=["--wait"])
    untouched = app.get("DestinationRule", "other")
    app.deploy(with_image(rollout, "app:2"), flags=["--wait"])
    assert weights(app) == during
    app.rollout("promote")
    assert weights(app) == [stable, 0, 20]
    assert_route_is_gits(app, route)
    assert app.get("DestinationRule", "other") == untouched
    for version in promises.history("DestinationRule", "web"):
        assert version["spec"]["subsets"][2] == rule["spec"]["subsets"][2]
    assert {
        each["spec"]["http"][0]["route"][2]["weight"] for each in promises.history("VirtualService", "web")
    } == {20}


CONDITIONAL = {"jqPathExpressions": ['select(.metadata.labels["in-progress"] == "true") | .spec.http']}


@pytest.mark.parametrize(
    "rules", [[], [CONDITIONAL]], ids=["with no rule", "with a rule on a live-only label"]
)
def test_syncs_never_undo_a_canary_and_stay_green(app, promises, rules):
    app.ignore(*rules)
    rollout, route, services = shop(weight(30), pause())
    app.deploy(rollout, route, *services, flags=["--wait"])
    app.deploy(with_image(rollout, "app:2"), flags=["--wait"])
    with promises.traffic_held():
        for _ in range(5):
            app.assert_converged()
        app.deploy(edited(route, lambda each: each["spec"]["http"][0].update(timeout="7s")))
        if rules:
            app.cluster.patch(
                app.key("VirtualService", "web"), {"metadata": {"labels": {"in-progress": "true"}}}, "plugin"
            )
        app.assert_converged()
    assert weights(app) == [70, 30]
    assert app.get("VirtualService", "web")["spec"]["http"][0]["timeout"] == "7s"


def test_a_service_edit_lands_and_no_version_lacks_its_pin(app, promises):
    rollout, route, services = shop(weight(30), pause())
    app.deploy(rollout, route, *services, flags=["--wait"])
    app.deploy(with_image(rollout, "app:2"), flags=["--wait"])
    for port in (81, 82):
        services = [
            edited(each, lambda it, port=port: it["spec"]["ports"].append({"name": f"p{port}", "port": port}))
            for each in services
        ]
        with promises.traffic_held():
            app.deploy(*services)
        app.assert_converged()
        if port == 81:
            app.rollout("promote")
    for name in ("web-stable", "web-canary"):
        assert [each["port"] for each in app.get("Service", name)["spec"]["ports"]] == [80, 81, 82]
        assert all(HASH_LABEL in each["spec"]["selector"] for each in promises.history("Service", name)[1:])


def test_a_subset_policy_edit_lands_and_no_version_lacks_its_pins(app, promises):
    rollout, route, rule, service = subset_level(weight(30), pause(), **QUICK)
    app.deploy(rollout, route, rule, service, flags=["--wait"])
    app.deploy(with_image(rollout, "app:2"), flags=["--wait"])
    for balancer in ("RANDOM", "LEAST_REQUEST"):
        rule["spec"]["subsets"][1]["trafficPolicy"] = {"loadBalancer": {"simple": balancer}}
        with promises.traffic_held():
            app.deploy(rule)
        assert (
            app.get("DestinationRule", "web")["spec"]["subsets"][1]["trafficPolicy"]["loadBalancer"]["simple"]
            == balancer
        )
        app.assert_converged()
        if balancer == "RANDOM":
            app.rollout("promote")
    for version in promises.history("DestinationRule", "web")[1:]:
        assert all(HASH_LABEL in subset["labels"] for subset in version["spec"]["subsets"])


def test_weights_changed_by_hand_are_healed_to_the_loan_and_then_to_git(app):
    rollout, route, services = shop(weight(30), pause())
    app.deploy(rollout, route, *services, flags=["--wait"])
    app.deploy(with_image(rollout, "app:2"), flags=["--wait"])
    app.tamper("VirtualService", "web", lambda each: each["spec"]["http"][0]["route"][1].update(weight=99))
    assert list(app.diff().changes("by").values()) == ["kubectl-edit"]
    app.sync()
    assert weights(app) == [70, 30]
    app.rollout("abort")
    assert_route_is_gits(app, route)


def test_a_rollout_deploys_no_unsynced_commit_and_heals_no_drift(app):
    rollout, route, services = shop(weight(30), pause())
    app.deploy(rollout, route, *services, flags=["--wait"])
    app.deploy(with_image(rollout, "app:2"), flags=["--wait"])
    app.commit(with_prefix(route, "/unsynced"))
    app.tamper("VirtualService", "web", lambda each: each["spec"]["http"][1].update(timeout="3s"))
    app.rollout("promote")
    primary, static = app.get("VirtualService", "web")["spec"]["http"]
    assert (primary, static["timeout"]) == (route["spec"]["http"][0], "3s")
    assert sorted(app.diff().changes().values()) == ["drift", "git"]


def test_pruning_a_rollout_in_mid_canary_returns_routes_and_pins_first(app, promises):
    rollout, route, services = shop(weight(30), pause())
    app.deploy(rollout, route, *services, flags=["--wait"])
    app.deploy(with_image(rollout, "app:2"), flags=["--wait"])
    app.deploy(without=[rollout], flags=["--prune"])
    assert app.get("Rollout", "web") is None
    assert_route_is_gits(app, route)
    assert app.get("Service", "web-stable")["spec"]["selector"] == {"app": "web"}
    app.assert_converged()


def test_a_route_renamed_under_a_canary_is_refused_until_its_rollout_agrees(app, promises):
    rollout, route, services = shop(weight(30), pause())
    app.deploy(rollout, route, *services, flags=["--wait"])
    rollout = with_image(rollout, "app:2")
    app.deploy(rollout, flags=["--wait"])
    route["spec"]["http"][0]["name"] = "main"
    app.commit(route)
    assert "there is no route 'primary'" in app.sync(expect=1).stdout
    rollout["spec"]["strategy"]["canary"]["trafficRouting"]["istio"]["virtualService"]["routes"] = ["main"]
    # A wave apart, so that the rollout is driven while it still names the old route.
    with promises.traffic_held():
        app.deploy(deployment("slow", replicas=1), annotated(rollout, {"sync-wave": "1"}), flags=["--wait"])
    assert weights(app) == [70, 30]
    app.rollout("promote")
    assert_route_is_gits(app, route)


def test_ping_pong_services_keep_their_roles_so_that_the_route_goes_back_to_git(app, promises):
    rollout, route, services = shop(weight(30))
    canary = rollout["spec"]["strategy"]["canary"]
    canary["pingPong"] = {
        "pingService": canary.pop("stableService"),
        "pongService": canary.pop("canaryService"),
    }
    promises.pair("web-stable", "web-canary")
    assert "web-stable stays the stable one" in app.deploy(rollout, route, *services, flags=["--wait"]).stderr
    app.deploy(with_image(rollout, "app:2"), flags=["--wait"])
    assert promises.percentages("VirtualService", "web")[:2] == [0, 30]
    assert_route_is_gits(app, route)
    assert app.get("Rollout", "web")["status"]["canary"]["stablePingPong"] == "ping"
