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
