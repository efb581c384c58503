import pytest

from tests.support.argo import Argo


@pytest.fixture
def argo(cluster, namespace):
    return Argo(cluster, namespace)
