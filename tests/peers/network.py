"""The network namespace of a test run. The peers listen on every address, so they get only loopback."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from cede.agent.sandbox.binaries import find_binaries
from tests.traffic.rig import prepare_network

LEFT = "CEDE_TEST_LEFT_NETWORK"
# Root keeps the other users, as one of whom the image runs.
_UNSHARE = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]


def _current():
    return str(Path("/proc/self/ns/net").readlink())


def is_private():
    return os.environ.get(LEFT, _current()) != _current()


def has_all_users():
    return Path("/proc/self/uid_map").read_text().split()[2] != "1"


def enter():
    """Start this command again in a new namespace. There, bring loopback up and return."""
    if is_private():
        return prepare_network()
    if subprocess.run([*_UNSHARE, "true"]).returncode:
        raise pytest.UsageError("the peers need a network namespace, which this machine forbids")
    find_binaries(("etcd", "kube-apiserver", "kube-controller-manager"))  # Nothing installs from inside.
    command = [*_UNSHARE, sys.executable, *sys.orig_argv[1:]]
    return os.execvpe(command[0], command, os.environ | {LEFT: _current()})
