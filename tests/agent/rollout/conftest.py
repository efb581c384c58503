import pytest

from tests.agent.analysis.conftest import server
from tests.support.rollouts import Harness

__all__ = ["server"]


@pytest.fixture
def harness(cluster, cede_cluster, namespace, state_namespace, clock, promises):
    return Harness(cluster, cede_cluster, namespace, state_namespace, clock, promises)


@pytest.fixture
def sync(cede, repo, namespace):
    """Commit these manifests as the whole app, if there are any, and sync."""

    def run(manifests=None, *flags):
        if manifests is not None:
            repo.commit({"app.yaml": manifests})
        return cede("sync", "--repo", repo.url, "-n", namespace, "--settle", "0s", *flags)

    return run
