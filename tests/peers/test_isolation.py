import subprocess
import sys

import pytest

from tests.peers import network
from tests.peers.processes import FLAGGER, running


def test_the_run_has_loopback_alone():
    links = subprocess.run(["ip", "-o", "link", "show", "up"], capture_output=True, text=True, check=True)
    assert [line.split()[1] for line in links.stdout.splitlines()] == ["lo:"]


def test_no_peer_starts_outside_a_private_network(monkeypatch):
    monkeypatch.setenv(FLAGGER, sys.executable)
    monkeypatch.delenv(network.LEFT)
    with pytest.raises(AssertionError, match="listens on every address"), running(FLAGGER, "--version"):
        pass
