"""Runs `scenario.py` in a network namespace of its own, where Pods can have addresses."""

import shutil
import subprocess
import sys

from cede.agent.sandbox.binaries import find_binary
from tests.support.shared import ROOT, require_shared
from tests.support.skips import skip_as_forbidden

ISOLATED = ["unshare", "--map-root-user", "--net"]


def test_no_request_fails_and_each_share_is_its_weight(tmp_path):
    require_shared("crds", "gateway-api")
    assert shutil.which("unshare"), "this test needs util-linux"
    if subprocess.run([*ISOLATED, "true"], capture_output=True).returncode:
        skip_as_forbidden("user namespaces")
    for program in ("etcd", "kube-apiserver", "kube-controller-manager", "traefik"):
        find_binary(program)  # Nothing can be installed from inside.
    pytest = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        "-p",
        "no:cacheprovider",
        f"--basetemp={tmp_path}/run",
    ]
    done = subprocess.run(
        [*ISOLATED, *pytest, "tests/traffic/scenario.py"],
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=280,
    )
    assert done.returncode == 0 and "1 passed" in done.stdout, done.stdout + done.stderr
