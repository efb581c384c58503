"""`cede doctor --migration`, and a suspension that passes down."""

import pytest

from tests.agent.apps.test_roots import named
from tests.support.apps import config_map
from tests.support.cli import run_cede

PLUGIN = "spec:\n  source:\n    repoURL: URL\n    plugin: {name: x}\n  destination: {name: in-cluster}\n"


@pytest.fixture
def installation(repo):
    """A root, with an app of each verdict below it, and a parent."""
    files = {
        "root.yaml": named("root", "apps", repo.url),
        "apps/bad.yaml": named("bad").split("spec:")[0] + PLUGIN.replace("URL", repo.url),
        "apps/gone.yaml": named("gone", "nowhere", repo.url),
        "apps/noted.yaml": named("noted", "noted", repo.url) + "  info: [{name: a, value: b}]\n",
        "apps/team.yaml": named("team", "team", repo.url),
        "team/shop.yaml": named("shop", "shop", repo.url),
        "shop/c.yaml": config_map("shop"),
        "noted/c.yaml": config_map("noted"),
    }
    repo.commit(files)
    return repo.path / "root.yaml"


def test_every_app_gets_its_verdict_with_no_cluster_at_hand(installation):
    outcome = run_cede("doctor", "--migration", "-f", installation, "-o", "json")
    apps = {app["name"]: app for app in outcome.json["apps"]}
    assert {name: app["verdict"] for name, app in apps.items()} == {
        "root": "ready",
        "bad": "blocked",
        "gone": "blocked",
        "noted": "ready with a difference",
        "team": "ready",
        "shop": "ready",
    }
    assert (outcome.exit_code, outcome.json["comparedWithCluster"], apps["shop"]["parent"]) == (
        1,
        False,
        "team",
    )
    places = [(x["file"], x["line"]) for name in ("bad", "gone", "noted") for x in apps[name]["findings"]]
    assert places == [("apps/bad.yaml", 7), ("apps/gone.yaml", 1), ("apps/noted.yaml", 7)]
    assert apps["bad"]["findings"][0]["remedy"].startswith("Render the manifests in CI")


def test_a_broken_file_hides_no_app(installation):
    (folder := installation.parent / "team").joinpath("cut.yaml").write_text("kind: Application\nmetadata: [")
    outcome = run_cede("doctor", "--migration", "--no-cluster", "-f", folder)
    assert outcome.exit_code == 1
    assert "shop: ready\n" in outcome.stdout and f"blocked: {folder}/cut.yaml:" in outcome.stdout


def test_exit_codes(installation, repo):
    assert run_cede("doctor", "--migration", "--repo", repo.url, "--path", "team").exit_code == 0
    for flags in (["--migration"], ["--migration", "--fix", "-f", installation], ["-f", installation]):
        assert run_cede("doctor", *flags).exit_code == 2
    assert run_cede("doctor", "--migration", "-f", installation.with_name("absent.yaml")).exit_code == 2


def verdicts(*flags):
    report = run_cede("doctor", "--migration", "--no-cluster", *flags, "-o", "json").json
    assert report["findings"] == []
    return {app["name"]: app["verdict"] for app in report["apps"]}


def test_databases_of_one_name_in_two_namespaces_are_two_objects(repo):
    database = {"apiVersion": "postgresql.cnpg.io/v1", "kind": "Cluster", "metadata": {"name": "db"}}
    apps = {
        f"apps/{x}.yaml": named(x, url=repo.url).replace("namespace: shop", f"namespace: {x}") for x in "ab"
    }
    repo.commit(apps | {"deploy/db.yaml": database})
    assert verdicts("-f", repo.path / "apps") == {"a": "ready", "b": "ready"}


def test_a_projects_account_may_have_an_empty_server(installation, repo):
    spec = {
        "sourceRepos": ["*"],
        "destinations": [{"server": "*", "namespace": "*"}],
        "destinationServiceAccounts": [{"server": "", "defaultServiceAccount": "deployer"}],
    }
    project = {"apiVersion": "argoproj.io/v1alpha1", "kind": "AppProject", "metadata": {"name": "other"}}
    repo.commit({"team/project.yaml": project | {"spec": spec}})
    assert verdicts("-f", repo.path / "team") == {"shop": "ready"}


def test_a_child_whose_name_is_taken_hides_none_of_its_siblings(installation, repo):
    repo.commit({"team/noted.yaml": named("noted", "elsewhere", repo.url)})
    found = verdicts("-f", installation)
    assert (found["team"], found["shop"], found["noted"]) == ("blocked", "ready", "ready with a difference")


def application_set(name, generator, url):
    source = {"repoURL": url, "path": "shop"}
    spec = {"source": source, "destination": {"name": "in-cluster", "namespace": "{{name}}"}}
    template = {"metadata": {"name": "{{name}}"}, "spec": spec}
    head = {"apiVersion": "argoproj.io/v1alpha1", "kind": "ApplicationSet", "metadata": {"name": name}}
    return head | {"spec": {"generators": [generator], "template": template}}


@pytest.mark.parametrize("given", ["-f", "--repo"])
def test_a_bad_set_hides_no_other_and_an_empty_one_is_pointed_out(installation, repo, given):
    generators = {
        "bad": {"scmProvider": {}},
        "empty": {"clusters": {"selector": {"matchLabels": {"tier": "edge"}}}},
        "good": {"list": {"elements": [{"name": "eu"}]}},
    }
    repo.commit({f"sets/{x}.yaml": application_set(x, each, repo.url) for x, each in generators.items()})
    flags = (
        ["-f", repo.path / "sets"] if given == "-f" else ["--repo", repo.url, "--path", "sets", "--name", "r"]
    )
    found = {name: verdict for name, verdict in verdicts(*flags).items() if name != "r"}
    assert found == {"bad.appset": "blocked", "empty.appset": "ready with a difference", "eu": "ready"}
