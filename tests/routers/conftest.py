import pytest

from tests.routers.apps import App


@pytest.fixture
def shop(cede, cluster, repo, namespace, monkeypatch):
    monkeypatch.setenv("CEDE_SETTLE", "0s")
    return App(cede, cluster, repo, namespace)
