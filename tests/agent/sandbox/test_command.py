"""`cede sandbox` as a process of its own."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from cede.agent.kube.client import connect
from cede.agent.sandbox.binaries import find_binary
from cede.config.manifest import ObjectKey
from tests.support.waiting import wait_for


def running():
    """The parent and the name of each process, by its id. Zombies do not run."""
    found = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            head, _, tail = stat.read_text().rpartition(") ")
        except OSError:
            continue
        state, parent = tail.split()[:2]
        if state != "Z":
            found[int(stat.parent.name)] = int(parent), head.partition("(")[2]
    return found


class Command:
    def __init__(self, scratch, *flags):
        self.scratch = scratch
        self.process = subprocess.Popen(
            [sys.executable, "-c", "from cede.agent.cli.main import main; main()", "sandbox", *flags],
            env=os.environ | {"TMPDIR": str(scratch)},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def children(self):
        return {name: pid for pid, (parent, name) in running().items() if parent == self.process.pid}

    def kubeconfig(self):
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        return line.strip()

    def end(self, number, victim=None):
        """Send the signal, and return the exit status and stderr once nothing is left."""
        children = set(self.children().values())
        assert children
        os.kill(victim or self.process.pid, number)
        stdout, stderr = self.process.communicate(timeout=60)
        if number == signal.SIGKILL and not victim:  # Then the clean-up comes after its death.
            wait_for(lambda: not children & running().keys(), "its children to end")
        assert not children & running().keys()
        assert list(self.scratch.iterdir()) == []
        assert stdout == ""
        assert "Traceback" not in stderr
        return self.process.returncode, stderr


@pytest.fixture
def start(tmp_path):
    started = []
    yield lambda *flags: started.append(Command(tmp_path, *flags)) or started[-1]
    for command in started:
        with command.process:
            command.process.kill()


def test_kubectl_can_use_the_printed_kubeconfig_until_ctrl_c(start):
    command = start()
    kubectl = [find_binary("kubectl"), "--kubeconfig", command.kubeconfig()]
    asked = subprocess.run(
        [*kubectl, "get", "service,rollouts,vs", "-o", "name"], capture_output=True, timeout=60
    )
    assert (asked.returncode, asked.stdout) == (0, b"service/kubernetes\n")
    assert {"etcd", "kube-apiserver", "kube-controller"} <= command.children().keys()
    assert command.end(signal.SIGINT)[0] == 0


def test_it_can_start_without_the_rollout_crd_and_ends_on_sigterm(start):
    command = start("--no-rollout-crd")
    cluster = connect(command.kubeconfig())
    crd = ObjectKey("apiextensions.k8s.io", "CustomResourceDefinition", "", "rollouts.argoproj.io")
    assert cluster.get(crd) is None
    assert cluster.get(crd._replace(name="virtualservices.networking.istio.io"))
    cluster.close()
    assert command.end(signal.SIGTERM)[0] == 0


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)])
def test_nothing_is_left_when_it_is_ended_while_starting(start, number, status):
    command = start()
    wait_for(lambda: "kube-apiserver" in command.children(), "the API server to be started", timeout=240)
    assert command.end(number)[0] == status


def test_a_server_that_dies_is_reported(start):
    command = start()
    server = wait_for(lambda: command.children().get("kube-apiserver"), "the API server", timeout=240)
    status, stderr = command.end(signal.SIGKILL, server)
    assert status == 2
    assert "kube-apiserver exited" in stderr
