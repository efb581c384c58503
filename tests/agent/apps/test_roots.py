"""A folder given with `-f` may be a kustomization or a chart, and one bad Application stops no other."""

import pytest

from cede.agent.apps.loading import load_apps
from cede.agent.controller.configuration import Configuration
from cede.agent.sandbox.binaries import find_binary
from cede.config.errors import CedeError
from tests.agent.controller.test_configuration import APPLICATION, names_after_reload
from tests.support.apps import config_map
from tests.support.cli import run_cede

CHART = "apiVersion: v2\nname: root\nversion: 1.0.0\n"
EACH = "{{- range .Values.apps }}\n---\n" + APPLICATION.replace("NAME", "{{ . }} ") + "{{- end }}\n"


@pytest.fixture(autouse=True)
def tools(monkeypatch):
    for name in ("helm", "kustomize"):
        monkeypatch.setenv(f"CEDE_{name.upper()}", str(find_binary(name)))


def named(name, path="deploy", url="http://127.0.0.1/repo"):
    return APPLICATION.replace("NAME", name).replace("deploy", path).replace("http://127.0.0.1/repo", url)


def write(folder, files):
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    return folder


def paths_of(*given):
    return {app.name: app.sources[0].path for app in load_apps(given).apps}


OVERLAY = {
    "base/kustomization.yaml": "resources: [shop.yaml]",
    "base/shop.yaml": "# Ours\n" + named("shop"),
    "prod/kustomization.yaml": "resources: [../base]\npatches: [{path: patch.yaml}]",
    "prod/patch.yaml": APPLICATION.replace("NAME", "shop").split("spec:")[0] + "spec: {source: {path: prod}}",
}


@pytest.mark.parametrize("given", ["prod", "prod/kustomization.yaml"])
def test_an_overlay_is_built_and_its_apps_keep_their_lines(tmp_path, given):
    [app] = load_apps([write(tmp_path, OVERLAY) / given]).apps
    assert (app.sources[0].path, str(app.origin)) == ("prod", f"{tmp_path}/base/shop.yaml:2")


def test_a_renamed_app_is_not_also_read_as_it_is_written(tmp_path):
    write(tmp_path, {"kustomization.yaml": "resources: [a.yaml]\nnamePrefix: eu-", "a.yaml": named("shop")})
    assert paths_of(tmp_path) == {"eu-shop": "deploy"}


def test_a_file_that_the_kustomization_leaves_out_is_still_read(tmp_path):
    files = {"kustomization.yaml": "resources: [a.yaml]", "a.yaml": named("a"), "b/b.yaml": named("b")}
    loaded = load_apps([write(tmp_path, files)])
    assert [app.name for app in loaded.apps] == ["a", "b"]
    assert "b is read as it stands" in loaded.warnings[0]


def test_a_root_that_does_not_build_is_read_plainly_only_if_it_would_change_no_app(tmp_path):
    write(tmp_path, {"kustomization.yaml": "resources: [a.yaml, gone.yaml]", "a.yaml": named("a")})
    assert paths_of(tmp_path) == {"a": "deploy"}
    write(tmp_path, {"kustomization.yaml": "resources: [a.yaml, gone.yaml]\nnamePrefix: eu-"})
    with pytest.raises(CedeError, match=r"kustomize failed.*gone\.yaml"):
        load_apps([tmp_path])


def test_a_chart_is_rendered_and_a_change_to_its_values_is_taken_up(tmp_path):
    write(tmp_path, {"Chart.yaml": CHART, "values.yaml": "apps: [a, b]", "templates/apps.yaml": EACH})
    configuration = Configuration(lambda: load_apps([tmp_path]), [tmp_path])
    assert [app.name for app in configuration.apps.apps] == ["a", "b"]
    write(tmp_path, {"values.yaml": "apps: [a, c, d]"})
    assert names_after_reload(configuration) == ["a", "c", "d"]


def test_a_change_to_a_base_outside_the_folder_is_taken_up_and_a_broken_one_is_not(tmp_path):
    write(tmp_path, OVERLAY | {"prod/kustomization.yaml": "resources: [../base]", "prod/patch.yaml": "a: 1"})
    write(tmp_path, {"prod/own.yaml": named("own")})
    configuration = Configuration(lambda: load_apps([tmp_path / "prod"]), [tmp_path / "prod"])
    write(tmp_path, {"base/shop.yaml": named("store")})
    assert names_after_reload(configuration) == ["store", "own"]
    (tmp_path / "base/shop.yaml").unlink()
    with pytest.raises(CedeError, match="kustomize failed"):
        names_after_reload(configuration)


def test_a_bad_edit_leaves_that_app_as_it_was_and_the_others_move_on(tmp_path):
    write(tmp_path, {"a.yaml": named("a"), "b.yaml": named("b")})
    configuration = Configuration(lambda: load_apps([tmp_path]), [tmp_path])
    write(tmp_path, {"a.yaml": named("a", "new, plugin: {}"), "b.yaml": named("b", "new")})
    names_after_reload(configuration)
    assert {app.name: app.sources[0].path for app in configuration.apps.apps} == {"a": "deploy", "b": "new"}
    assert "config management plugins" in str(configuration.kept[0])


BAD = {
    "a plugin": lambda url: named("bad", "deploy, plugin: {name: x}", url),
    "an unknown field": lambda url: named("bad", "deploy, pth: x", url),
    "a bad name": lambda url: named("Bad_", url=url),
    "a bad URL": lambda url: named("bad", url="ftp://127.0.0.1/x"),
}


@pytest.mark.parametrize("bad", BAD.values(), ids=list(BAD))
@pytest.mark.parametrize("given", ["-f", "--repo"])
def test_one_bad_application_stops_no_other(repo, given, bad):
    files = {"apps/a.yaml": bad(repo.url), "apps/b.yaml": named("good", url=repo.url)}
    repo.commit(
        files | {"apps/kustomization.yaml": "resources: [a.yaml, b.yaml]", "deploy/c.yaml": config_map()}
    )
    flags = ["-f", repo.path / "apps"] if given == "-f" else ["--repo", repo.url, "--path", "apps"]
    outcome = run_cede("diff", *flags, "--against", "HEAD", "-o", "json")
    errors = {app["name"]: app["error"] for app in outcome.json["apps"]}
    assert (outcome.exit_code, errors["good"], sum(map(bool, errors.values()))) == (2, "", 1)
