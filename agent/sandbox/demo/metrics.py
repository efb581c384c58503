"""A stand-in for monitoring. It answers with the success rate of whatever the canary Service selects."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cede.agent.kube.client import Cluster
from cede.config.manifest import ObjectKey, dig
from cede.config.rollouts.pods import selector_text

BAD_TAG = "broken"


@contextmanager
def metrics_server(cluster: Cluster, canary: ObjectKey) -> Iterator[str]:
    """Yields its URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            broken = any(BAD_TAG in image for image in images_behind(cluster, canary))
            body = json.dumps({"successRate": 0.62 if broken else 0.99}).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            """The story is the only output."""

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


def images_behind(cluster: Cluster, service: ObjectKey) -> set[str]:
    selector = selector_text({"matchLabels": dig(cluster.get(service), "spec", "selector")})
    pods = cluster.list("", "Pod", service.namespace, labels=selector)
    return {pod["spec"]["containers"][0]["image"] for pod in pods}
