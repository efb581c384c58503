"""Which edits to the `-f` files make an app start afresh, which cuts its running hooks short."""

import pytest

from cede.agent.apps.loading import load_apps
from cede.agent.apps.registry import Registry

FILE = """apiVersion: argoproj.io/v1alpha1
kind: AppProject
metadata: {name: retail}
spec: {sourceRepos: ["*"], destinations: [{server: "*", namespace: "shop*"}]}
---
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: shop}
spec:
  project: retail
  source: {repoURL: "http://127.0.0.1/repo", path: deploy}
  destination: {name: in-cluster, namespace: shop}
  ignoreDifferences: [{kind: ConfigMap, jsonPointers: [/data/level]}]
"""

EDITS = {  # The new file, and whether the app starts afresh.
    "a comment above": (f"# Ours\n{FILE}", False),
    "another team above": (f"{FILE.replace('retail', 'press').replace('shop', 'blog')}---\n{FILE}", False),
    "its path": (FILE.replace("deploy", "prod"), True),
    "its ignore rule": (FILE.replace("level", "size"), True),
    "its project": (FILE.replace("shop*", "blog*"), True),
}


@pytest.mark.parametrize(("text", "afresh"), EDITS.values(), ids=list(EDITS))
def test_only_an_edit_that_concerns_an_app_restarts_it(tmp_path, text, afresh):
    registry, file = Registry(None), tmp_path / "apps.yaml"

    def give(text):
        file.write_text(text)
        given = load_apps([file])
        registry.give(given.apps, given.projects, afresh=False)
        assert registry.apps["shop"].app == given.apps[-1]
        return registry.apps["shop"]

    assert (give(FILE) is not give(text)) == afresh
