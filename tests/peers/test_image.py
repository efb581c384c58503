"""The built image, run in namespaces of its own with what the generated Deployment gives it and no more."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import urllib3
import yaml

from tests.agent.install.test_manifests import printed, refused_requests
from tests.peers import network
from tests.peers.processes import IMAGE, program
from tests.support.apps import config_map
from tests.support.remotes import GitServer, make_certificate
from tests.support.waiting import wait_for

pytestmark = pytest.mark.timeout(900)

ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
FILES = {
    "chart/Chart.yaml": "apiVersion: v2\nname: shop\nversion: 1.0.0\n",
    "chart/values.yaml": "level: info\n",
    "chart/templates/settings.yaml": config_map("{{ .Release.Name }}", level="{{ .Values.level }}"),
    "overlay/kustomization.yaml": "namePrefix: from-\nresources: [settings.yaml]\n",
    "overlay/settings.yaml": config_map("kustomize", level="debug"),
}


def output_of(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.fixture
def image():
    """Its files and its settings, unpacked into a store of this test's own."""
    archive = program(IMAGE)
    if not (shutil.which("buildah") and shutil.which("bwrap") and network.has_all_users()):
        pytest.skip("running the image needs buildah, bwrap and root")
    assert network.is_private(), "the agent's pod listens on every address: run `make peers`"
    with tempfile.TemporaryDirectory() as store:  # buildah limits the length of this path.
        buildah = ["buildah", f"--root={store}/root", f"--runroot={store}/run"]
        name = output_of(*buildah, "from", "--quiet", f"docker-archive:{archive}")
        try:
            settings = json.loads(output_of(*buildah, "inspect", name))["OCIv1"]["config"]
            yield output_of(*buildah, "mount", name), settings
        finally:
            output_of(*buildah, "rm", name)


@contextmanager
def running_pod(image, pod, volumes, env):
    """Does what a kubelet and a runtime would for the pod's container. Yields its folder in /proc."""
    (root, settings), [container] = image, pod["containers"]
    limits, user = container["securityContext"], settings["User"]
    command = ["bwrap", "--ro-bind" if limits["readOnlyRootFilesystem"] else "--bind", root, "/"]
    for path, (folder, writable) in volumes.items():
        output_of("chroot", root, "mkdir", "-p", path)
        command += [
            "--bind" if writable else "--ro-bind",
            folder,
            output_of("chroot", root, "realpath", path),
        ]
    command += [
        "--proc",
        "/proc",
        "--dev",
        "/dev",
        "--chdir",
        "/",
        "--unshare-pid",
        "--as-pid-1",
        "--clearenv",
    ]
    env = dict(each.split("=", 1) for each in settings["Env"]) | env
    for name, value in (env | {each["name"]: each["value"] for each in container["env"]}).items():
        command += ["--setenv", name, str(value)]
    command += ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups", "--inh-caps=-all"]
    command += [f"--bounding-set=-{each.lower()}" for each in limits["capabilities"]["drop"]]
    with subprocess.Popen([*command, *settings["Entrypoint"], *container["args"]]) as outer:
        children = Path(f"/proc/{outer.pid}/task/{outer.pid}/children")
        first = int(wait_for(children.read_text, "the container"))
        try:
            yield Path(f"/proc/{first}")
            os.kill(first, signal.SIGTERM)
            assert outer.wait(pod["terminationGracePeriodSeconds"]) == 0
        finally:
            if outer.poll() is None:
                os.kill(first, signal.SIGKILL)


def mounted(pod, files, folder):
    """An `emptyDir` may be written by anyone, and the other volumes by no one."""
    scratch = {each["name"] for each in pod["volumes"] if "emptyDir" in each}
    volumes = {}
    for mount in pod["containers"][0]["volumeMounts"]:
        source, writable = folder / mount["name"], mount["name"] in scratch
        source.mkdir(parents=True)
        source.chmod(0o777 if writable else 0o755)
        for name, text in files.get(mount["mountPath"], {}).items():
            (source / name).write_text(text)
            (source / name).chmod(0o644)
        volumes[mount["mountPath"]] = source, writable
    return volumes


def answers(container, probe):
    asked, ports = container[probe]["httpGet"], {x["name"]: x["containerPort"] for x in container["ports"]}
    with suppress(urllib3.exceptions.HTTPError):
        url = f"http://127.0.0.1:{ports[asked['port']]}{asked['path']}"
        return urllib3.request("GET", url, retries=False, timeout=10).status == 200


def test_the_image_syncs_a_helm_app_and_a_kustomize_app_as_its_deployment_would(
    image, app, sandbox, state_namespace, tmp_path
):
    for each in printed("--state-namespace", state_namespace, "-n", app.namespace):
        app.cluster.apply(each, "kubectl")
    pod = wait_for(lambda: app.cluster.list("", "Pod", state_namespace).items, "the pod")[0]["spec"]
    app.repo.commit(FILES)
    certificate, server = make_certificate(tmp_path), urlsplit(sandbox.server)

    with GitServer(app.repo.path.parent, certificate, "x-access-token:a-token") as git:

        def application(name, path):
            source = {"repoURL": f"{git.url}/{app.repo.path.name}", "path": path}
            spec = app.application(source=source, syncPolicy={"automated": {}})
            return yaml.safe_dump(spec | {"metadata": {"name": name}})

        files = {
            "/etc/cede/apps": {
                "a.yaml": application("from-helm", "chart"),
                "b.yaml": application("b", "overlay"),
            },
            "/etc/cede/files": {"git-token": "a-token", "git-ca": certificate.read_text()},
            ACCOUNT: {
                "token": sandbox.service_account_token(state_namespace, pod["serviceAccountName"]),
                "ca.crt": sandbox.certificate.read_text(),
                "namespace": state_namespace,
            },
        }
        env = {
            "KUBERNETES_SERVICE_HOST": server.hostname,
            "KUBERNETES_SERVICE_PORT": server.port,
            "CEDE_GIT_TOKEN_FILE": "/etc/cede/files/git-token",
            "CEDE_GIT_TOKEN_HOSTS": git.host,
            "GIT_SSL_CAINFO": "/etc/cede/files/git-ca",
        }
        with running_pod(image, pod, mounted(pod, files, tmp_path / "volumes"), env) as process:
            for probe in ("livenessProbe", "readinessProbe"):
                wait_for(lambda probe=probe: answers(pod["containers"][0], probe), probe, 180)
            for name, level in {"from-helm": "info", "from-kustomize": "debug"}.items():
                assert wait_for(lambda name=name: app.get("ConfigMap", name), name, 180)["data"] == {
                    "level": level
                }
            seen = [
                line for name in ("status", "mounts") for line in (process / name).read_text().splitlines()
            ]
            inside = ["nsenter", f"--target={process.name}", "--mount", "--setuid=65532", "--setgid=65532"]
            # SSH needs its user to have a name. With -G it connects to nothing.
            assert "user cede" in output_of(*inside, "/usr/bin/ssh", "-G", "localhost")

    assert {"Uid:" + "\t65532" * 4, "CapBnd:\t" + "0" * 16, "NoNewPrivs:\t1"} <= set(seen)
    assert [line.split()[3][:3] for line in seen if line.split()[1:2] == ["/"]] == ["ro,"]
    looks_elsewhere = {("get", "namespaces"), ("list", "leases"), ("list", "rollouts")}
    assert refused_requests(sandbox, state_namespace) <= looks_elsewhere
