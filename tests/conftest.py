"""Fixtures for all tests. The sandbox starts when a test first asks for it, and serves all of a worker."""

import functools
import gc
import os

import pytest

from tests.support.audit import record_requests
from tests.support.cli import run_cede
from tests.support.clock import FakeClock
from tests.support.gitrepo import GitRepo
from tests.support.sandbox import best_crds, fresh_name, remove_rollouts
from tests.support.shared import require_shared

pytest_plugins = ["tests.support.skips"]
collect_ignore = ["peers"]  # Unless it is named, as by `make peers`.

_PERSONAL = ("CEDE_", "GIT_", "HELM_", "KUBERNETES_", "SSH_AUTH_SOCK", "SSH_ASKPASS")
_KEPT = ("CEDE_SANDBOX_", "CEDE_TEST_", "GIT_EXEC_PATH", "GIT_SSL_CAINFO")


def pytest_collection_finish():
    """As `cede` does at its start. Otherwise the collector would scan every test and CRD again and again."""
    gc.freeze()
    gc.set_threshold(100_000)


@pytest.fixture(scope="session", autouse=True)
def _isolated_run(tmp_path_factory):
    """Neither a test nor a fixture of any scope sees the user's cluster, Git settings or caches."""
    nowhere = tmp_path_factory.mktemp("isolated")
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(_PERSONAL) and not name.startswith(_KEPT):
                patch.delenv(name)
        patch.setenv("KUBECONFIG", str(nowhere / "no-kubeconfig"))
        patch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
        patch.setenv("GIT_CONFIG_NOSYSTEM", "1")
        for name in (
            "CEDE_CACHE_DIR",
            "KUBECACHEDIR",
            "HELM_CACHE_HOME",
            "HELM_CONFIG_HOME",
            "HELM_DATA_HOME",
        ):
            patch.setenv(name, str(nowhere / name.lower()))
        yield nowhere


@pytest.fixture(autouse=True)
def cache_dir(_isolated_run, monkeypatch):
    """This test's own CEDE_CACHE_DIR, not created yet."""
    path = _isolated_run / fresh_name("cache")
    monkeypatch.setenv("CEDE_CACHE_DIR", str(path))
    return path


@pytest.fixture(scope="session")
def sandbox(_isolated_run):
    from cede.agent.sandbox.sandbox import Sandbox

    with Sandbox(crds=best_crds(), audit=True) as running:
        yield running


@pytest.fixture(scope="session")
def cluster(sandbox):
    """An administrator's client. `requests` does not count it as cede's; for that, use `cede_cluster`."""
    return sandbox.cluster


@pytest.fixture
def cede_cluster(sandbox):
    """A client as cede would make it, to hand to the code under test."""
    from cede.agent.kube.client import connect

    client = connect(sandbox.kubeconfig)
    yield client
    client.close()


@pytest.fixture
def kubelet(sandbox):
    yield sandbox.kubelet
    sandbox.kubelet.release()


@pytest.fixture
def namespace(sandbox):
    """Deleting it would take hundreds of requests. Only its Rollouts go, as later plans would list them."""
    name = sandbox.create_namespace(fresh_name("test"))
    yield name
    remove_rollouts(sandbox.cluster, name)


@pytest.fixture
def state_namespace():
    return fresh_name("state")


@pytest.fixture
def requests(sandbox):
    """`with requests() as made: ...`, then `made.writes`, `made.dry_runs` or `made.all`."""
    return functools.partial(record_requests, sandbox)


@pytest.fixture
def repo(tmp_path):
    return GitRepo(tmp_path / "repo")


@pytest.fixture
def promises(sandbox, namespace, repo):
    """Watches `namespace`, and fails the test if any stored version broke P1 to P4."""
    from tests.support.promises import Promises

    with Promises(sandbox.kubeconfig, namespace, repo) as watcher:
        yield watcher


@pytest.fixture(scope="session")
def shared():
    return require_shared("corpus").parent


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def cede(sandbox, state_namespace, monkeypatch):
    """`cede("sync", "--repo", repo.url)` runs the command in this process, against the sandbox."""
    monkeypatch.setenv("KUBECONFIG", str(sandbox.kubeconfig))
    monkeypatch.setenv("CEDE_STATE_NAMESPACE", state_namespace)
    return run_cede


@pytest.fixture
def app(cede, repo, cluster, namespace, requests):
    from tests.support.apps import App

    return App(cede, repo, cluster, namespace, requests)
