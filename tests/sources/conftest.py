import pytest

from cede.agent.sandbox.binaries import find_binary
from cede.agent.sources.renderer import Renderer


@pytest.fixture
def renderer(cache_dir):
    running = Renderer(cache_dir)
    yield running
    running.close()


@pytest.fixture
def helm(monkeypatch):
    monkeypatch.setenv("CEDE_HELM", str(find_binary("helm")))
    return find_binary("helm")


@pytest.fixture
def kustomize(monkeypatch):
    monkeypatch.setenv("CEDE_KUSTOMIZE", str(find_binary("kustomize")))
