"""Runs istiod on the sandbox's API server, with its validating webhook registered there."""

import base64
import socket
from contextlib import contextmanager

import urllib3

from cede.agent.kube.errors import ApiError
from cede.agent.sandbox.credentials import write_key_pair
from tests.peers.processes import ISTIOD, running
from tests.support.router_samples import virtual_service

XDS = "127.0.0.1:15010"
_HTTP_PORT = 15080
_HTTPS = "127.0.0.1:15017"
_WEBHOOK = "validation.istio.io"
_SETTINGS = {
    "POD_NAME": "istiod",
    "POD_NAMESPACE": "istio-system",
    "ENABLE_CA_SERVER": "false",
    "INJECT_ENABLED": "false",
    "PILOT_ENABLE_GATEWAY_API": "false",
    "VALIDATION_WEBHOOK_CONFIG_NAME": "",  # It is registered here, and fails closed from the start.
    "PILOT_ENABLE_ANALYSIS": "true",  # Without it, istiod writes no status on a VirtualService.
    "PILOT_ANALYSIS_INTERVAL": "2s",
}


@contextmanager
def istiod(sandbox, directory):
    key, certificate, mesh = directory / "key.pem", directory / "certificate.pem", directory / "mesh"
    write_key_pair(key, certificate)
    mesh.write_text("enableTracing: false\nenablePrometheusMerge: false\n")
    sandbox.create_namespace(_SETTINGS["POD_NAMESPACE"])
    flags = {
        "kubeconfig": sandbox.kubeconfig_for(sandbox.token),
        "meshConfig": mesh,
        "grpcAddr": XDS,
        "httpAddr": f"127.0.0.1:{_HTTP_PORT}",
        "httpsAddr": _HTTPS,
        "secureGRPCAddr": "",
        "monitoringAddr": "",
        "ctrlz_port": 0,
        "profile": "false",
        "tlsKeyFile": key,
        "tlsCertFile": certificate,
        "caCertFile": certificate,
    }
    arguments = (f"--{name}={value}" for name, value in flags.items())
    with running(ISTIOD, "discovery", *arguments, env=_SETTINGS) as child:
        child.wait_until(_is_ready)
        sandbox.cluster.apply(_registration(certificate), "platform")
        child.wait_until(lambda: objection(sandbox.cluster, virtual_service("default")))
        yield child


def objection(cluster, manifest):
    """Why istiod rejects it, or None. A refusal by anyone else is an error."""
    try:
        cluster.apply(manifest, "probe", dry_run=True)
    except ApiError as error:
        if f'admission webhook "{_WEBHOOK}" denied' not in str(error):
            raise
        return str(error)
    return None


def _is_ready():
    with socket.socket() as probe:
        if probe.connect_ex(("127.0.0.1", _HTTP_PORT)):
            return False
    return urllib3.request("GET", f"http://127.0.0.1:{_HTTP_PORT}/ready", timeout=30).status == 200


def _registration(certificate):
    rule = {"operations": ["CREATE", "UPDATE"], "apiGroups": ["networking.istio.io"]}
    webhook = {
        "name": _WEBHOOK,
        "clientConfig": {
            "url": f"https://{_HTTPS}/validate",
            "caBundle": base64.b64encode(certificate.read_bytes()).decode(),
        },
        "rules": [rule | {"apiVersions": ["*"], "resources": ["*"]}],
        "failurePolicy": "Fail",
        "timeoutSeconds": 30,
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "istiod"},
        "webhooks": [webhook],
    }
