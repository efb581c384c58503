"""A sandbox of these tests' own, since istiod's webhook judges every write to the cluster."""

import pytest

from cede.agent.sandbox.sandbox import Sandbox
from tests.peers.istio import control_plane
from tests.peers.istio.proxyless import GrpcPods
from tests.peers.processes import ISTIOD, program
from tests.support.sandbox import official_crds
from tests.support.shared import require_shared


@pytest.fixture(scope="package")
def pods():
    return GrpcPods()


@pytest.fixture(scope="package")
def sandbox(_isolated_run, pods):
    program(ISTIOD)
    require_shared("crds", "istio.yaml")
    wanted = (".istio.io", "rollouts.argoproj.io")
    crds = [crd for name, crd in official_crds().items() if name.endswith(wanted)]
    with Sandbox(crds=crds, runtime=pods, audit=True) as running:
        yield running


@pytest.fixture(scope="package")
def cluster(sandbox):
    return sandbox.cluster


@pytest.fixture(scope="package", autouse=True)
def istiod(sandbox, tmp_path_factory):
    with control_plane.istiod(sandbox, tmp_path_factory.mktemp("istiod")) as child:
        yield child
