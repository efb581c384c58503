"""Pods that answer gRPC calls, and a client that istiod steers over xDS, with no proxy between them."""

import itertools
import json
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import grpc

from cede.config.manifest import uid
from tests.peers.istio.control_plane import XDS
from tests.support.load import BackgroundLoad
from tests.support.rollouts import image_of

POD_PORT = 8080
_POD_NETWORK = "10.244.0"  # Routed to the namespace's loopback: EndpointSlices refuse 127.0.0.0/8.
_METHOD = "/shop.Shop/Image"
_MOST_CALLS, _MOST_SECONDS, _INTERVAL, _BATCH = 200_000, 800, 0.01, 50

BOOTSTRAP = json.dumps(
    {
        "xds_servers": [
            {"server_uri": XDS, "channel_creds": [{"type": "insecure"}], "server_features": ["xds_v3"]}
        ],
        "node": {
            "id": "sidecar~127.0.0.1~load.default~default.svc.cluster.local",
            "metadata": {"GENERATOR": "grpc", "NAMESPACE": "default"},
        },
    }
)


class GrpcPods:
    """Each Pod answers with its image, and drops its calls the moment it is deleted."""

    def __init__(self):
        self._numbers = itertools.count(2)
        self._servers = {}

    def start(self, pod):
        address, image = f"{_POD_NETWORK}.{next(self._numbers)}", image_of(pod)
        _, service, method = _METHOD.split("/")
        answer = grpc.unary_unary_rpc_method_handler(lambda *_: image.encode())
        handler = grpc.method_handlers_generic_handler(service, {method: answer})
        server = grpc.server(ThreadPoolExecutor(1), [handler])
        server.add_insecure_port(f"{address}:{POD_PORT}")
        server.start()
        self._servers[uid(pod)] = server, pod
        return address

    def stop(self, pod):
        server, _ = self._servers.pop(uid(pod))
        server.stop(grace=None)

    def images(self, namespace):
        pods = [pod for _, pod in list(self._servers.values())]
        return {image_of(pod) for pod in pods if pod["metadata"]["namespace"] == namespace}


class Client(BackgroundLoad):
    """No call is retried, or waits for a destination to become ready. In its block it keeps a steady load."""

    def __init__(self, host):
        options = [("grpc.enable_retries", 0), ("grpc.enable_http_proxy", 0)]
        self._channel = grpc.insecure_channel(f"xds:///{host}:80", options)
        self._method = self._channel.unary_unary(_METHOD)
        super().__init__()
        self.steady, self.sampled = [], []

    def close(self):
        self._channel.close()

    def ask(self, count=1, *, tester=False):
        """The images that answered, or for a lost call the error."""
        metadata = [("x-canary", "yes")] * tester
        calls = [self._method.future(b"", timeout=30, metadata=metadata) for _ in range(count)]
        return [call.exception() or call.result().decode() for call in calls]

    def shares(self, count, *, tester=False):
        answers = [each for _ in range(count // _BATCH) for each in self.ask(_BATCH, tester=tester)]
        self.sampled += answers
        return {str(image): 100 * times / len(answers) for image, times in Counter(answers).items()}

    def lost(self):
        return [each.details() for each in self.steady + self.sampled if not isinstance(each, str)]

    def _run(self):
        deadline = time.monotonic() + _MOST_SECONDS
        for number in range(_MOST_CALLS):
            if self._stopping.wait(_INTERVAL) or time.monotonic() > deadline:
                return
            self.steady += self.ask(tester=number % 4 == 0)
