"""A real mutating admission webhook on loopback, for one namespace.

def add_sidecar(pod, request):      # Return the changed object, or None. Raise `Deny` to refuse it.
    pod["spec"]["containers"].append({"name": "proxy", "image": "proxy:1"})
    return pod

with mutating_webhook(cluster, namespace, add_sidecar, resources=["pods"]) as hook:
    ...                             # In force on entry, and gone on exit. `hook.requests` lists the calls.
"""

import base64
import json
import ssl
import tempfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from cede.agent.sandbox.credentials import write_key_pair
from cede.config.manifest import ObjectKey, annotations, clone
from tests.support.sandbox import fresh_name
from tests.support.waiting import wait_for

_PROBE = "webhook-probe"


class Deny(Exception):
    """Its text is the refusal."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        response = {"uid": review["request"]["uid"], **self.server.answer(review["request"], self.path)}
        body = json.dumps({"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response})
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


class Webhook(ThreadingHTTPServer):
    def __init__(self, mutate):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.requests = []
        self._mutate = mutate
        with tempfile.TemporaryDirectory() as folder:
            key, certificate = Path(folder, "key"), Path(folder, "certificate")
            write_key_pair(key, certificate)
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, key)
            self.authority = base64.b64encode(certificate.read_bytes()).decode()
        self.socket = context.wrap_socket(self.socket, server_side=True)

    def answer(self, request, path):
        original = request["object"]
        if path.startswith(f"/{_PROBE}"):
            changed = original | {"metadata": original["metadata"] | {"annotations": {_PROBE: "seen"}}}
        elif request.get("name") == _PROBE:
            changed = None
        else:
            self.requests.append(request)
            try:
                changed = self._mutate(clone(original), request)
            except Deny as refusal:
                return {"allowed": False, "status": {"code": 403, "message": str(refusal)}}
        if changed is None or changed == original:
            return {"allowed": True}
        patch = [{"op": "add", "path": f"/{key}", "value": value} for key, value in changed.items()]
        patch += [{"op": "remove", "path": f"/{key}"} for key in original.keys() - changed.keys()]
        encoded = base64.b64encode(json.dumps(patch).encode()).decode()
        return {"allowed": True, "patchType": "JSONPatch", "patch": encoded}


@contextmanager
def mutating_webhook(cluster, namespace, mutate, *, resources, operations=("CREATE", "UPDATE")):
    with Webhook(mutate) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        probing = _entry(server, namespace, _PROBE, ["configmaps"], ["CREATE"])
        configuration = {
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "MutatingWebhookConfiguration",
            "metadata": {"name": fresh_name("hook")},
            "webhooks": [
                _entry(server, namespace, "mutate", resources, operations),
                probing | {"objectSelector": {"matchLabels": {_PROBE: "true"}}},
            ],
        }
        cluster.create(configuration, "test")
        try:
            wait_for(lambda: _is_called(cluster, namespace), "the API server to take up the webhook")
            yield server
        finally:
            cluster.delete(ObjectKey.of(configuration))
            wait_for(lambda: not _is_called(cluster, namespace), "the API server to drop the webhook")
            server.shutdown()


def _entry(server, namespace, path, resources, operations):
    rule = {"apiGroups": ["*"], "apiVersions": ["*"], "scope": "Namespaced"}
    return {
        "name": f"{path}.cede.test",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {
            "url": f"https://127.0.0.1:{server.server_port}/{path}",
            "caBundle": server.authority,
        },
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "rules": [rule | {"resources": list(resources), "operations": list(operations)}],
    }


def _is_called(cluster, namespace):
    metadata = {"name": _PROBE, "namespace": namespace, "labels": {_PROBE: "true"}}
    probe = cluster.create(
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}, "test", dry_run=True
    )
    return _PROBE in annotations(probe)
