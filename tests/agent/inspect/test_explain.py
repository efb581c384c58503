"""`cede explain` answers "why is this field not syncing?"."""

import pytest

from tests.support.apps import config_map
from tests.support.rollouts import host_level, pause, weight, with_image


def explained(app, reference, field):
    [only] = app.run("explain", reference, field, "-o", "json", expect=0).json["fields"]
    return only


@pytest.mark.parametrize("field", ["data.tuned", ".data.tuned", "/data/tuned", 'data["tuned"]'])
def test_a_hidden_edit_names_its_line_its_owner_and_its_rule(app, field):
    app.ignore({"jsonPointers": ["/data/tuned"]})
    app.deploy(config_map(other="0", tuned="1"))
    live = app.cluster.patch(app.key("ConfigMap", "settings"), {"data": {"tuned": "x"}}, "tuner")
    app.commit(config_map(other="0", tuned="2"))
    answer = explained(app, "cm/settings", field)
    [since] = [entry["time"] for entry in live["metadata"]["managedFields"] if entry["manager"] == "tuner"]
    assert [answer[name] for name in ("git", "base", "live", "writtenAt")] == [
        "2",
        "1",
        "x",
        "deploy/configmap-settings.yaml:7",
    ]
    assert [(owner["manager"], owner["since"]) for owner in answer["owners"]] == [("tuner", since)]
    assert answer["coveredBy"].endswith("ignoreDifferences[0]")
    assert "hidden" in answer["verdict"]
    assert answer["coveredBy"] in answer["release"]


def test_a_lent_weight_and_a_pin_name_their_rollout(app):
    rollout, *others = host_level(weight(30), pause(), replicas=1)
    app.deploy(rollout, *others, flags=["--wait"])
    app.deploy(with_image(rollout, "app:2"), flags=["--wait"])
    lent = explained(app, "virtualservice/web", "spec.http[primary].route[1].weight")
    assert (lent["git"], lent["live"], lent["owners"][0]["holds"]) == (0, 30, "spec.http")
    assert f"cede rollout promote web -n {app.namespace}" in lent["release"]
    assert "in sync" in explained(app, "vs/web", "spec.hosts")["verdict"]
    assert "pins" in explained(app, "svc/web-stable", "spec.selector")["verdict"]
    assert app.run("explain", "vs/web").stdout.count("It is on loan") == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["settings"], "not KIND/NAME"),
        (["cm/other"], "no app has cm/other"),
        (["cm/settings", "data.b"], "the field data.b"),
    ],
)
def test_what_does_not_exist_is_an_error(app, arguments, message):
    app.deploy(config_map(a="1"))
    assert message in app.run("explain", *arguments, expect=2).stderr
