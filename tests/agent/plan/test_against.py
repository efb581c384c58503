"""`--against` uses the one planner, so it gives the live diff's verdicts wherever they need no cluster."""

import pytest
import yaml

from tests.support.apps import annotated, config_map, edited, secret
from tests.support.rollouts import destination, host_level, virtual_service, weight


def verdicts(outcome):
    def of(app):
        changes = {
            (x["kind"], x["name"]): (x["action"], x["note"], [(c["path"], c["cause"]) for c in x["changes"]])
            for x in app["objects"]
        }
        return app["status"], app["error"], app["hooks"], changes

    return outcome.exit_code, {app["name"]: of(app) for app in outcome.json["apps"]}


def agreed(app, before, *flags):
    live = verdicts(app.run("diff", "-o", "json", "--prune", *flags))
    offline = app.run("diff", "-o", "json", "--prune", "--against", before, "--kubeconfig", "/none", *flags)
    assert verdicts(offline) == live
    return live


MANY = [config_map(f"c{number}") for number in range(6)]
SPARED = annotated(config_map("spared"), {"sync-options": "Prune=false"})
UNEVEN = virtual_service(destination("web-stable", 80), destination("web-canary", 20))
COMMITS = {  # What is there, what is added or changed, what leaves, and words of the verdict.
    "Prune=false": ([SPARED], [], [SPARED], "Prune=false"),
    "most of the app leaves": (MANY, [], MANY[1:], "--confirm-prune"),
    "an object becomes a hook": ([MANY[0]], [annotated(MANY[0], {"hook": "Skip"})], [], "still in Git"),
    "a Secret's value": ([secret(a="1")], [secret(a="2")], [], "data.a"),
    "a step that cannot work": (host_level(weight(20)), [virtual_service(route="other")], [], "primary"),
    "a resting weight": ([*host_level(weight(20)), UNEVEN], [config_map("new")], [], "create"),
}


@pytest.mark.parametrize(("there", "changed", "leaving", "words"), COMMITS.values(), ids=list(COMMITS))
def test_it_agrees_with_the_live_diff(app, there, changed, leaving, words):
    before = app.commit(config_map(), *there)
    app.sync()
    app.commit(*changed, without=leaving)
    assert words in str(agreed(app, before))


def test_it_holds_an_app_to_its_project(app):
    spec = {"sourceRepos": ["*"], "destinations": [{"server": "*", "namespace": app.namespace}]}
    project = {"apiVersion": "argoproj.io/v1alpha1", "kind": "AppProject", "metadata": {"name": "default"}}
    (file := app.file.with_name("project.yaml")).write_text(yaml.safe_dump(project | {"spec": spec}))
    before = app.commit(config_map())
    app.commit(edited(config_map("stray"), lambda each: each["metadata"].update(namespace="kube-system")))
    code, apps = agreed(app, before, "-f", file)
    assert code == 2 and "kube-system" in apps["shop"][1]


def test_it_shows_the_child_apps_that_a_commit_removes_and_adds(app):
    old, new = app.sibling("old"), app.sibling("new")
    for child in (old, new):
        child.commit(config_map(child.name))
    before = app.commit(old.application(), config_map())
    app.sync()
    app.commit(new.application(), without=[old.application()])
    code, apps = agreed(app, before)
    assert (code, apps["shop"][3]["Application", "old"][0]) == (1, "prune")
    assert apps["new"][3]["ConfigMap", "new"][0] == "create"
    app.sync()
    assert app.run("diff").exit_code == 0 and app.get("ConfigMap", "old")
