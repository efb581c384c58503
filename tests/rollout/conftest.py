import pytest

from tests.support.rollouts import Harness


@pytest.fixture
def harness(cluster, cede_cluster, namespace, state_namespace, clock, promises):
    return Harness(cluster, cede_cluster, namespace, state_namespace, clock, promises)
