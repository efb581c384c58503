"""Finds the peers' programs, and runs them.

with running(ISTIOD, "discovery", f"--kubeconfig={sandbox.kubeconfig}") as istiod:
    istiod.wait_until(is_ready)         # Fails at once if it exits. `istiod.log` is its log file.
"""

import os
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from cede.agent.sandbox.processes import ProcessGroup
from tests.peers import network

ARGO_ROLLOUTS = "CEDE_TEST_ARGO_ROLLOUTS"
GATEWAY_PLUGIN = "CEDE_TEST_ARGO_GATEWAY_PLUGIN"
ISTIOD = "CEDE_TEST_ISTIOD"
FLAGGER = "CEDE_TEST_FLAGGER"
IMAGE = "CEDE_TEST_IMAGE"
PEERS = {
    ARGO_ROLLOUTS: "the Argo Rollouts controller",
    GATEWAY_PLUGIN: "the Gateway API plugin of Argo Rollouts",
    ISTIOD: "istiod (pilot-discovery)",
    FLAGGER: "Flagger",
    IMAGE: "cede's image, saved as an archive",
}
_NO_CLOUD_OR_TELEMETRY = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "CLOUD_PLATFORM": "none",
    "DO_NOT_TRACK": "1",
    "OTEL_SDK_DISABLED": "true",
}


def lacking():
    """What to say of each peer that is not there, by its variable."""
    return {
        variable: f"lacks {peer}: set {variable} to its path"
        for variable, peer in PEERS.items()
        if not Path(os.environ.get(variable, "")).is_file()
    }


def program(variable):
    """Skips the test where the peer is not there."""
    if reason := lacking().get(variable):
        pytest.skip(reason)
    return Path(os.environ[variable]).absolute()


@contextmanager
def running(variable, *arguments, env=None):
    """The peer sees only `env`, and has a scratch directory as its home. The block's end kills it."""
    path = program(variable)
    assert network.is_private(), f"{path.name} listens on every address: run `make peers`"
    with closing(ProcessGroup()) as group:
        home = {"HOME": str(group.directory), "TMPDIR": str(group.directory)}
        child = group.start(path, list(map(str, arguments)), _NO_CLOUD_OR_TELEMETRY | home | (env or {}))
        try:
            yield child
        except Exception:
            print(f"The end of the log of {path.name}:\n{child.output()[-6000:]}")
            raise
