"""One budget holds for an app's whole render."""

import os
import resource
import subprocess
import sys

import pytest

from cede.config.files import budget
from tests.agent.sources.apps import app, app_of, config_map, failure, names

HEAD = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n"
CHART = {"Chart.yaml": "apiVersion: v2\nname: web\nversion: 1.0.0\n"}
# Five levels of ten aliases.
BOMB = f"a0: &a0 [{', '.join(['[]'] * 10)}]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 10)}]\n" for n in range(5)
)
FILES = [f"f{number:02}.yaml" for number in range(30)]
RENDER = """
import sys
from cede.agent.apps.loading import app_for_repo
from cede.agent.sources.renderer import Renderer
from cede.config.errors import SourceError
try:
    Renderer(None).render(app_for_repo(sys.argv[1]))
except SourceError as error:
    print(error)
"""
EXCESSES = {
    "aliases": (lambda: dict.fromkeys(FILES, HEAD + BOMB), "f0"),
    "tiny values": (lambda: dict.fromkeys(FILES, f"{HEAD}k: [{'{},' * 2_000_000}]"), "f00.yaml"),
    "one large file": (lambda: {"large.yaml": bytes(65 * 2**20)}, "large.yaml: larger than"),
    "Kustomize's resources": (
        lambda: dict.fromkeys(FILES, HEAD + BOMB) | {"kustomization.yaml": {"resources": FILES}},
        "f0",
    ),
    "a chart's values": (
        lambda: CHART | {"values.yaml": "---\n".join([BOMB] * 30), "templates/a.yaml": HEAD},
        "values.yaml",
    ),
    "Helm's output": (
        lambda: CHART | {f"templates/{name}": HEAD + 'k: [{{ repeat 60000 "[]," }}]' for name in FILES},
        "templates/f2",
    ),
}


@pytest.mark.parametrize(("files", "named"), EXCESSES.values(), ids=list(EXCESSES))
def test_too_much_is_refused_by_file_within_1_gib(repo, cache_dir, helm, kustomize, files, named):
    repo.commit(files())
    done = subprocess.run(
        [sys.executable, "-c", RENDER, repo.url],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30)),
        env=os.environ,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.stdout.startswith(named), done.stdout + done.stderr[-500:]
    assert "Split" in done.stdout


@pytest.mark.parametrize("limit", [{"size": 150}, {"values": 15}, {"objects": 2}], ids=str)
def test_all_sources_share_the_budget_and_cached_files_count(renderer, repo, monkeypatch, limit):
    repo.commit({f"{name}/{name}.yaml": config_map(name) for name in "abc"})
    sources = [{"repoURL": repo.url, "path": name} for name in "abc"]
    assert names(renderer.render(app_of(*sources))) == list("abc")
    monkeypatch.setattr(budget, "LIMITS", budget.LIMITS._replace(**limit))
    assert names(renderer.render(app_of(*sources[:2]))) == list("ab")
    assert failure(renderer, app_of(*sources)).startswith("c/c.yaml: with this file")


def test_a_values_file_is_refused_before_helm_expands_it(renderer, repo, helm):
    repo.commit(CHART | dict.fromkeys(FILES, BOMB))
    assert failure(renderer, app(repo.url, helm={"valueFiles": FILES})).startswith("f0")
