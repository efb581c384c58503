"""The real controller, and many scenarios side by side under it, each with a namespace and an app.

A scenario is a generator that takes a `Shop`. `Crowd.advance` runs all of them up to their next `yield`.
"""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cede.agent.kube.errors import NotFound
from cede.config.manifest import ObjectKey, dig
from tests.peers.argo.history import KINDS
from tests.peers.argo.shop import Shop
from tests.peers.processes import ARGO_ROLLOUTS, GATEWAY_PLUGIN, lacking, program, running
from tests.support.agent import Agent
from tests.support.promises.recording import Stream
from tests.support.sandbox import fresh_name, official_crds, remove_rollouts
from tests.support.shared import require_shared

HOME = "argo-rollouts"
_LEASE = ObjectKey("coordination.k8s.io", "Lease", HOME, "argo-rollouts-controller-lock")


@contextmanager
def argo_rollouts(sandbox):
    """With the Gateway API plugin, where that is at hand. Its Lease goes with it."""
    require_shared("crds", "argo-rollouts")
    sandbox.install_crds(
        [official_crds()[f"{kinds}.argoproj.io"] for kinds in ("analysisruns", "experiments")]
    )
    sandbox.create_namespace(HOME)
    if GATEWAY_PLUGIN not in lacking():
        plugin = {
            "name": "argoproj-labs/gatewayAPI",
            "location": program(GATEWAY_PLUGIN).as_uri(),
            "args": ["-kubeClientQPS=100", "-kubeClientBurst=200"],
        }
        metadata = {"name": "argo-rollouts-config", "namespace": HOME}
        data = {"trafficRouterPlugins": json.dumps([plugin])}
        sandbox.cluster.apply(
            {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}, "platform"
        )
    flags = f"--kubeconfig={sandbox.kubeconfig}", "--qps=200", "--burst=400"
    try:
        with running(ARGO_ROLLOUTS, *flags, env={"KUBECONFIG": str(sandbox.kubeconfig)}) as argo:
            argo.wait_until(lambda: dig(sandbox.cluster.get(_LEASE), "spec", "holderIdentity"))
            yield argo
    finally:
        with suppress(NotFound):
            sandbox.cluster.delete(_LEASE)


class _Metric(BaseHTTPRequestHandler):
    def do_GET(self):
        shop = self.server.shops[self.path.strip("/")]
        shop.measurements += 1
        body = json.dumps({"verdict": shop.verdict, "message": "It worked!"}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Crowd:
    def __init__(self, sandbox, folder, scenarios):
        self._sandbox, self._folder, self._state_namespace = sandbox, folder, fresh_name("state")
        self._streams = [Stream(sandbox.cluster, kind, "") for kind in KINDS]
        for stream in self._streams:
            stream.catch_up()
        self._metrics = ThreadingHTTPServer(("127.0.0.1", 0), _Metric)
        threading.Thread(target=self._metrics.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{self._metrics.server_port}"
        self._metrics.shops = {name: Shop(sandbox, folder, name, self._streams, url) for name in scenarios}
        self._running = {name: scenario(self._metrics.shops[name]) for name, scenario in scenarios.items()}
        self._failures = {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._metrics.shutdown()
        self._metrics.server_close()
        for stream in self._streams:
            stream.stopped = True
        for shop in self._metrics.shops.values():
            remove_rollouts(self._sandbox.cluster, shop.namespace)

    def __getitem__(self, name):
        """The shop of a scenario that has met no failure."""
        if name in self._failures:
            raise self._failures[name]
        return self._metrics.shops[name]

    @contextmanager
    def agent(self, *flags):
        with Agent(self._sandbox, self._state_namespace, "-f", self._folder / "apps", *flags) as agent:
            for shop in self._metrics.shops.values():
                shop.agent = agent
            yield agent

    def advance(self):
        names = [name for name in self._running if name not in self._failures]
        with ThreadPoolExecutor(max(1, len(names))) as pool:
            futures = {name: pool.submit(next, self._running[name], None) for name in names}
        for name, future in futures.items():
            if failure := future.exception():
                failure.add_note(self._metrics.shops[name].story())
                self._failures[name] = failure
