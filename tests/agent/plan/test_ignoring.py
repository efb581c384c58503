"""Ignore rules, on the real API server."""

import pytest
import yaml

from tests.support.apps import config_map, container, edited, secret
from tests.support.rollouts import deployment, destination, rollout, virtual_service

WEIGHTS = {
    "group": "networking.istio.io",
    "kind": "VirtualService",
    "jqPathExpressions": [".spec.http[].route[].weight"],
}
CONTAINER = "spec.template.spec.containers[name=app]"


def set_weights(route, *weights, index=0):
    for each, weight in zip(route["spec"]["http"][index]["route"], weights, strict=True):
        each["weight"] = weight


def test_an_ignored_weight_follows_its_destination_and_freezes_nothing_else(app):
    app.ignore(WEIGHTS, options=["RespectIgnoreDifferences=true"])
    route = virtual_service(destination("stable", 100), destination("canary", 0))
    app.deploy(route)
    app.tamper("VirtualService", "web", lambda it: set_weights(it, 70, 30))
    app.assert_converged()
    primary = route["spec"]["http"][0]
    primary["match"][0]["uri"]["prefix"] = "/shop"
    primary["route"].reverse()
    route["spec"]["http"].insert(
        0, {"name": "first", "route": [destination("stable", 90), destination("canary", 10)]}
    )
    app.deploy(route)
    assert (
        app.get("VirtualService", "web")["spec"]
        == edited(route, lambda it: set_weights(it, 30, 70, index=1))["spec"]
    )
    app.assert_converged()


def test_an_ignored_image_in_a_custom_resource_lets_a_new_variable_through(app):
    app.ignore({"kind": "Rollout", "jqPathExpressions": [".spec.template.spec.containers[].image"]})
    app.deploy(rollout())
    app.tamper("Rollout", "web", lambda it: container(it).update(image="app:updated"))
    app.deploy(edited(rollout(), lambda it: container(it).update(env=[{"name": "A", "value": "1"}])))
    live = container(app.get("Rollout", "web"))
    assert (live["image"], live["env"]) == ("app:updated", [{"name": "A", "value": "1"}])


def test_a_guess_at_identity_is_refused(app):
    def unnamed(*prefixes):
        lanes = [
            {"match": [{"uri": {"prefix": each}}], "route": [destination("a", 100), destination("b", 0)]}
            for each in prefixes
        ]
        return edited(virtual_service(), lambda it: it["spec"].update(http=lanes))

    app.ignore(WEIGHTS)
    app.deploy(unnamed("/1", "/2"))
    live = app.tamper("VirtualService", "web", lambda it: set_weights(it, 70, 30))
    app.commit(unnamed("/3", "/4"))
    assert "ambiguous" in app.sync(expect=1).stdout
    assert app.get("VirtualService", "web") == live


def test_a_trusted_manager_keeps_its_image_and_git_its_variable(app):
    app.ignore({"managedFieldsManagers": ["updater"]})
    workload = edited(
        deployment(replicas=0), lambda it: container(it).update(env=[{"name": "A", "value": "1"}])
    )
    app.deploy(workload)
    app.tamper("Deployment", "web", lambda it: container(it).update(image="app:updated"), "updater")
    container(workload)["env"][0]["value"] = "2"
    app.commit(workload)
    diff = app.diff()
    assert (diff.changes(), diff.kept()) == (
        {f"Deployment/web {CONTAINER}.env[name=A].value": "git"},
        {f"Deployment/web {CONTAINER}.image": "ignored"},
    )
    app.sync()
    live = container(app.get("Deployment", "web"))
    assert (live["image"], live["env"][0]["value"]) == ("app:updated", "2")
    app.assert_converged()


def test_a_trusted_managers_change_inside_a_list_outlives_cedes_write_of_that_list(app):
    app.ignore({"managedFieldsManagers": ["tuner"]})
    route = virtual_service(destination("web", 100))
    app.deploy(route)
    app.tamper("VirtualService", "web", lambda it: it["spec"]["http"][0].update(timeout="3s"), "tuner")
    for prefix in ("/a", "/b"):
        route["spec"]["http"][0]["match"][0]["uri"]["prefix"] = prefix
        app.deploy(route)
        assert app.get("VirtualService", "web")["spec"]["http"] == [
            route["spec"]["http"][0] | {"timeout": "3s"}
        ]
        app.assert_converged()
    app.configure()
    assert app.diff().changes() == {"VirtualService/web spec.http[name=primary].timeout": "drift"}


def test_a_hidden_git_edit_is_reported_for_as_long_as_it_is_hidden(app):
    app.ignore({"jsonPointers": ["/data/tuned", "/data/drifting"]})
    app.deploy(config_map(tuned="1", drifting="1"))
    app.cluster.patch(app.key("ConfigMap", "settings"), {"data": {"drifting": "x"}}, "someone")
    app.commit(config_map(tuned="2", drifting="1"))
    for _ in range(2):
        report = app.run("diff", expect=0).stdout
        assert "1 Git edit hidden" in report
        assert 'data.tuned: "1" (Git: "2")  [Git edit hidden: ' in report
        assert "drifting" not in report
        app.sync()
    everything = app.run("diff", "--show-ignored").stdout
    assert "data.drifting" in everything
    assert "ignoreDifferences[0]: matches 2 fields of 1 object, and hides 2" in everything
    assert app.get("ConfigMap", "settings")["data"] == {"tuned": "1", "drifting": "x"}


def test_an_ignored_field_that_leaves_git_stays(app):
    app.ignore({"jsonPointers": ["/data/ours", "/data/theirs"]})
    app.deploy(config_map(a="1", ours="1", theirs="1"))
    app.cluster.patch(app.key("ConfigMap", "settings"), {"data": {"theirs": "x"}}, "someone")
    for value in "23":
        app.deploy(config_map(a=value))
        assert app.get("ConfigMap", "settings")["data"] == {"a": value, "ours": "1", "theirs": "x"}


def test_argos_default_writes_ignored_fields_with_any_other_change(app):
    app.ignore({"jsonPointers": ["/data/tuned"]}, options=["RespectIgnoreDifferences=false"])
    app.deploy(config_map(tuned="1", a="1"))
    app.cluster.patch(app.key("ConfigMap", "settings"), {"data": {"tuned": "x"}}, "someone")
    app.assert_converged()
    app.commit(config_map(tuned="1", a="2"))
    assert app.diff().changes() == {
        "ConfigMap/settings data.a": "git",
        "ConfigMap/settings data.tuned": "drift",
    }
    app.sync()
    assert app.get("ConfigMap", "settings")["data"] == {"tuned": "1", "a": "2"}


RULES = {  # The rule, whether it hides the drift, and the warning.
    "no group": (
        {"group": "", "kind": "Deployment", "jsonPointers": ["/metadata/labels"]},
        False,
        "add `group: apps`",
    ),
    "a star in a pointer": ({"jsonPointers": ["/metadata/labels/*"]}, False, "`*` is no wildcard"),
    "a star in a name": ({"name": "w*", "jsonPointers": ["/metadata/labels"]}, False, "not globs"),
    "an escaped slash": ({"jsonPointers": ["/metadata/labels/a.io~1tier"]}, True, ""),
    "jq that raises": (
        {"jqPathExpressions": [".metadata.labels, .spec.absent[]"]},
        False,
        "failed on Deployment",
    ),
    "jq that never ends": ({"jqPathExpressions": ["until(false; .)"]}, False, "failed on Deployment"),
    "select": ({"jqPathExpressions": ['select(.metadata.name == "web") | .metadata.labels']}, True, ""),
    "if": (
        {"jqPathExpressions": ['if .kind == "Deployment" then .metadata.labels["a.io/tier"] else empty end']},
        True,
        "",
    ),
}


@pytest.mark.parametrize(("rule", "hides", "warning"), RULES.values(), ids=list(RULES))
def test_each_rule_keeps_argos_meaning_and_says_what_it_did(app, rule, hides, warning):
    app.deploy(edited(deployment(replicas=0), lambda it: it["metadata"].update(labels={"a.io/tier": "a"})))
    app.cluster.patch(app.key("Deployment", "web"), {"metadata": {"labels": {"a.io/tier": "b"}}}, "someone")
    app.ignore(rule)
    diff = app.diff()
    assert (diff.exit_code, diff.app["rules"][0]["hidden"]) == ((0, 1) if hides else (1, 0))
    assert warning in diff.warnings if warning else not diff.warnings


def test_jq_that_does_not_compile_is_an_error_even_where_it_matches_nothing(app):
    app.commit(config_map())
    app.ignore({"kind": "Nothing", "jqPathExpressions": [".spec["]})
    assert "ignoreDifferences[0]" in app.sync(expect=2).stderr
    assert app.get("ConfigMap", "settings") is None


def test_system_wide_rules_come_from_argos_config_map(app):
    settings = config_map(
        "argocd-cm", **{"resource.customizations.ignoreDifferences.Secret": "jsonPointers: [/data/token]"}
    )
    app.file.write_text(yaml.safe_dump_all([app.application(), settings]))
    app.deploy(secret(token="placeholder"))
    rotated = app.cluster.patch(app.key("Secret", "login"), {"stringData": {"token": "rotated"}}, "rotator")
    assert app.assert_converged().kept("live") == {"Secret/login data.token": "***"}
    app.deploy(secret(token="placeholder", user="new"))
    assert app.get("Secret", "login")["data"]["token"] == rotated["data"]["token"]
