"""A render names the files that it passed over, so that their objects are not taken for removed."""

import pytest

from cede.config.manifest import ObjectKey
from tests.agent.sources.apps import app, config_map, failure

A = ObjectKey("", "ConfigMap", "prod", "a")
CHART = {"app/Chart.yaml": "apiVersion: v2\nname: web\nversion: 1.0.0\n"}
KUSTOMIZATION = {"app/kustomization.yaml": "resources: [a.yaml, b.yaml]\n"}


def hides(renderer, repo, before, change, **source):
    repo.commit(before)
    application = app(repo.url, path="app", **source)
    (file,) = (
        each.origin.file
        for each in renderer.render(application).documents
        if each.manifest == config_map("a")
    )
    change(repo) if callable(change) else repo.commit(change)
    renders = [renderer.render(application) for _ in range(2)]  # The second comes from the cache.
    (verdict,) = {any(each.may_hold(A, file) for each in rendering.skipped) for rendering in renders}
    return verdict


@pytest.mark.parametrize(
    ("change", "hidden"),
    [
        ({"app/a.yaml": None, "app/a.Yaml": "a: ["}, True),
        ({"app/a.yaml": None, "app/other.YML": config_map("a")}, True),
        ({"app/a.yaml": bytes(64)}, True),
        ({"app/a.yaml": ""}, True),
        ({"app/a.yaml": "null\n"}, True),
        ({"app/a.yaml": "404: Not Found\n"}, True),
        ({"app/a.yaml": b"\x00GITCRYPT\x00\xff\xfe"}, True),
        ({"app/a.yaml": "# +argocd:skip-file-rendering\n"}, True),
        ({"app/a.yaml": "# kind: ConfigMap\n"}, False),
        ({"app/a.yaml": None, "app/a.yaml.disabled": config_map("a")}, False),
        ({"app/a.yaml": None, "app/c.YAML": config_map("c"), "app/d.yaml": bytes(9)}, False),
    ],
)
def test_in_a_folder(renderer, repo, change, hidden):
    files = {"app/a.yaml": config_map("a"), "app/b.yaml": config_map("b")}
    assert hides(renderer, repo, files, change, directory={"include": "*.y*ml"}) == hidden


def test_a_folder_that_became_a_link(renderer, repo):
    def link(repo):
        repo.git("mv", "app/sub", "shared")
        (repo.path / "app/sub").symlink_to("../shared")
        repo.commit()

    assert hides(renderer, repo, {"app/sub/a.yaml": config_map("a")}, link, directory={"recurse": True})


@pytest.mark.parametrize(
    ("change", "hidden"),
    [
        ({"app/templates/a.yaml": "\n"}, True),
        ({"app/Chart.yaml": None, "app/chart.yaml": CHART["app/Chart.yaml"]}, True),
        ({"app/templates/a.yaml": "{{ if false }}a: b{{ end }}"}, False),
        ({"app/templates/a.yaml": None, "app/values.yaml": ""}, False),
    ],
)
def test_in_a_chart(renderer, repo, helm, change, hidden):
    assert hides(renderer, repo, CHART | {"app/templates/a.yaml": config_map("a")}, change) == hidden


def test_a_dead_link_in_a_chart_fails_as_it_does_in_helm(renderer, repo, helm):
    repo.commit(CHART | {"app/templates/b.yaml": config_map("b")})
    (repo.path / "app/templates/a.yaml").symlink_to("gone.yaml")
    repo.commit()
    assert "a.yaml" in failure(renderer, app(repo.url, path="app"))


@pytest.mark.parametrize(
    ("change", "hidden"),
    [
        ({"app/a.yaml": ""}, True),
        ({"app/kustomization.yaml": "resources: [b.yaml]\n", "app/a.yaml": ""}, False),
    ],
)
def test_in_a_kustomization(renderer, repo, kustomize, change, hidden):
    files = KUSTOMIZATION | {"app/a.yaml": config_map("a"), "app/b.yaml": config_map("b")}
    assert hides(renderer, repo, files, change) == hidden
