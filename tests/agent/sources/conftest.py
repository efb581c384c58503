import pytest

from cede.agent.sandbox.binaries import find_binary
from cede.agent.sources.renderer import Renderer
from tests.support.remotes import make_certificate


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


@pytest.fixture
def certificate(tmp_path, monkeypatch):
    """Trusted by Git and by Helm."""
    file = make_certificate(tmp_path)
    monkeypatch.setenv("GIT_SSL_CAINFO", str(file))
    monkeypatch.setenv("SSL_CERT_FILE", str(file))
    return file


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.setenv(name, "127.0.0.1")
