"""A router from another package: the one in the manual, installed as any distribution would be."""

import re

import pytest

import cede.routers as routers
from cede.config.errors import UnsupportedError
from cede.config.traffic import Traffic
from tests.support.router_samples import backend_refs, steering, weights
from tests.support.shared import ROOT


@pytest.fixture
def install(tmp_path, monkeypatch):
    def installed(key, module, source):
        (tmp_path / f"{module}.py").write_text(source)
        info = tmp_path / f"{module}-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Name: {module}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[cede.routers]\n{key} = {module}:Contour\n")
        monkeypatch.syspath_prepend(tmp_path)

    return installed


def test_the_manuals_router_is_found_by_its_entry_point(install):
    page = (ROOT / "docs" / "writing-a-router.md").read_text()
    install("example/contour", "cede_contour", re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    route = steering({"plugins": {"example/contour": {"proxies": ["shop"]}}})
    git = {"spec": {"routes": [{"conditions": [{"prefix": "/"}], "services": backend_refs()}]}}
    live = routers.overlay(route, git, Traffic(30))
    assert weights(route, live) == (70, 30)
    assert routers.restore(route, live, routers.borrowed(route, git)) == git


def test_a_router_that_fails_to_load_is_named(install):
    install("example/broken", "cede_broken", "import a_module_that_is_missing")
    with pytest.raises(
        UnsupportedError, match="'example/broken' could not be loaded from cede_broken:Contour"
    ):
        steering({"plugins": {"example/broken": {}}})
