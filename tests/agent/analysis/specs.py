"""Templates and Rollouts, as small as can be."""

from tests.support.workloads import pod_template

API = "argoproj.io/v1alpha1"


def template(*metrics, name="checks", namespace="shop", **spec):
    kind = "AnalysisTemplate" if namespace else "ClusterAnalysisTemplate"
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": API, "kind": kind, "metadata": metadata, "spec": {"metrics": list(metrics), **spec}}


def rollout(namespace="shop", **canary):
    spec = {"selector": {"matchLabels": {"app": "web"}}, "template": pod_template({"app": "web"})}
    metadata = {"name": "web", "namespace": namespace, "labels": {"example.com/tier": "gold"}}
    return {
        "apiVersion": API,
        "kind": "Rollout",
        "metadata": metadata,
        "spec": spec | {"strategy": {"canary": canary}},
    }


def reference(name="checks", **more):
    return {"templates": [{"templateName": name}], **more}


def web(url="http://127.0.0.1:1", name="probe", settings=None, **fields):
    return {"name": name, "provider": {"web": {"url": url, **(settings or {})}}, **fields}


def secret_argument(name="token"):
    return {"name": name, "valueFrom": {"secretKeyRef": {"name": "login", "key": "token"}}}
