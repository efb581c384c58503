"""Pods that answer, a real Traefik in front of them, and a steady load. All need a private network."""

import itertools
import shutil
import socket
import subprocess
import threading
import time
from collections import Counter
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import NamedTuple

from cede.agent.sandbox.binaries import find_binary
from cede.agent.sandbox.processes import ProcessGroup
from cede.config.manifest import uid
from tests.support.load import BackgroundLoad
from tests.support.waiting import wait_for

POD_PORT = 8080
GATEWAY_PORT = 8000
HOST = "shop.example.test"
_POD_NETWORK = "10.244.0"  # EndpointSlices refuse loopback addresses.
_MOST_REQUESTS, _MOST_SECONDS, _INTERVAL = 40_000, 280, 0.004


def prepare_network():
    interfaces = [name for _, name in socket.if_nameindex()]
    ip = shutil.which("ip") or "/sbin/ip"  # Not on every user's PATH.
    links = subprocess.run([ip, "-o", "link", "show", "up"], capture_output=True, check=True).stdout
    assert not links, f"this must run in a new network namespace, not in one with {interfaces} in use"
    subprocess.run([ip, "link", "set", "lo", "up"], check=True)
    subprocess.run([ip, "route", "add", "local", f"{_POD_NETWORK}.0/24", "dev", "lo"], check=True)


class _Answer(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", str(len(self.server.image)))
        self.end_headers()
        self.wfile.write(self.server.image.encode())

    def log_message(self, *_):
        pass


class _Pod(HTTPServer):
    def server_bind(self):
        self.socket.bind(self.server_address)  # The usual one also looks the address up in DNS.


class AnsweringPods:
    """Each Pod answers with its image, and stops the moment it is deleted. No address is used twice."""

    def __init__(self):
        self._numbers = itertools.count(2)
        self._servers = {}

    def start(self, pod):
        address = f"{_POD_NETWORK}.{next(self._numbers)}"
        server = self._servers[uid(pod)] = _Pod((address, POD_PORT), _Answer)
        server.image = pod["spec"]["containers"][0]["image"]
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        return address

    def stop(self, pod):
        server = self._servers.pop(uid(pod))
        server.shutdown()
        server.server_close()

    def images(self):
        return {server.image for server in list(self._servers.values())}


@contextmanager
def traefik(sandbox, namespace):
    """Serves the routes that name the Gateway `gateway` of this namespace."""
    listener = {"name": "web", "port": GATEWAY_PORT, "protocol": "HTTP"}
    for kind, metadata, spec in (
        ("GatewayClass", {"name": "traefik"}, {"controllerName": "traefik.io/gateway-controller"}),
        (
            "Gateway",
            {"name": "gateway", "namespace": namespace},
            {"gatewayClassName": "traefik", "listeners": [listener]},
        ),
    ):
        manifest = {"apiVersion": "gateway.networking.k8s.io/v1", "kind": kind, "metadata": metadata}
        sandbox.cluster.apply(manifest | {"spec": spec}, "platform")
    flags = [
        f"--entrypoints.web.address=127.0.0.1:{GATEWAY_PORT}",
        "--providers.kubernetesgateway=true",
        "--providers.providersThrottleDuration=10ms",
        "--global.checkNewVersion=false",
        "--global.sendAnonymousUsage=false",
    ]
    with closing(ProcessGroup()) as group:
        child = group.start(find_binary("traefik"), flags, {"KUBECONFIG": str(sandbox.kubeconfig)})
        child.wait_until(lambda: ask("/").status)
        yield child


class Answer(NamedTuple):
    path: str
    status: int  # 0 where none came.
    body: str
    edition: str = ""  # The response header that the route adds.


def ask(path, **headers):
    with closing(HTTPConnection("127.0.0.1", GATEWAY_PORT, timeout=20)) as connection:
        try:
            connection.request("GET", path, headers={"Host": HOST, **headers})
            response = connection.getresponse()
            return Answer(
                path, response.status, response.read().decode(), response.getheader("X-Edition", "")
            )
        except (OSError, HTTPException) as error:
            return Answer(path, 0, repr(error))


class Load(BackgroundLoad):
    """One request after another, never retried: three from users to `/`, then a tester's to `/try`."""

    def __init__(self):
        self.answers = []
        super().__init__()

    def _run(self):
        deadline = time.monotonic() + _MOST_SECONDS
        for number in range(1, _MOST_REQUESTS):
            if self._stopping.wait(_INTERVAL) or time.monotonic() > deadline:
                return
            self.answers.append(ask("/") if number % 4 else ask("/try", **{"X-Canary": "yes"}))

    def sample(self, count=200):
        """The next answers to users, and those that testers got meanwhile."""
        start, length = len(self.answers) + 1, count * 4 // 3
        wait_for(lambda: len(self.answers) >= start + length, "the load to fill a sample")
        answers = self.answers[start : start + length]
        return [x for x in answers if x.path == "/"], [x for x in answers if x.path != "/"]

    def failures(self):
        return [(number, answer) for number, answer in enumerate(self.answers) if answer.status != 200]


def shares(answers):
    return {image: 100 * count / len(answers) for image, count in Counter(x.body for x in answers).items()}
