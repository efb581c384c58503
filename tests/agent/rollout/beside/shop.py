"""The app that these tests roll out, with each kind of route."""

from cede.config.manifest import dig, uid
from tests.support.apps import edited
from tests.support.rollouts import (
    destination,
    host_level,
    manifest,
    pause,
    rollout,
    service,
    subset_level,
    weight,
)

STEPS = weight(20), pause(), weight(60), pause()
QUICK = {"replicas": 1, "scaleDownDelaySeconds": 0, "abortScaleDownDelaySeconds": 1}


def by_host():
    return host_level(*STEPS, managed=["beta"], **QUICK)


def by_subset():
    return subset_level(*STEPS, managed=["beta"], **QUICK)


def by_gateway():
    routing = {"plugins": {"argoproj-labs/gatewayAPI": {"httpRoute": "web"}}}
    services = {"stableService": "web-stable", "canaryService": "web-canary"}
    backends = [
        {"name": "web-stable", "port": 80, "weight": 100},
        {"name": "web-canary", "port": 80, "weight": 0},
    ]
    rule = {"matches": [{"path": {"type": "PathPrefix", "value": "/"}}], "backendRefs": backends}
    return [
        rollout(*STEPS, trafficRouting=routing, **services, **QUICK),
        manifest("gateway.networking.k8s.io/v1", "HTTPRoute", "web", {"rules": [rule]}),
        service("web-stable"),
        service("web-canary"),
    ]


def with_third(manifests):
    """Git gives a fifth of the route to a destination that is no part of the rollout."""
    first, route, *_ = manifests
    if route["kind"] == "HTTPRoute":
        backends, third = route["spec"]["rules"][0]["backendRefs"], {"name": "old", "port": 80, "weight": 20}
    else:
        backends, third = route["spec"]["http"][0]["route"], destination("web", 20, "old")
        istio = first["spec"]["strategy"]["canary"]["trafficRouting"]["istio"]
        istio["destinationRule"]["additionalSubsetNames"] = ["old"]
    backends[0]["weight"] = 80
    backends.append(third)
    return manifests


def with_prefix(route, prefix):
    def change(each):
        if each["kind"] == "HTTPRoute":
            each["spec"]["rules"][0]["matches"][0]["path"]["value"] = prefix
        else:
            each["spec"]["http"][0]["match"][0]["uri"]["prefix"] = prefix

    return edited(route, change)


def prefix_and_weights(app, route):
    spec = app.get(route["kind"], "web")["spec"]
    rule = (spec.get("http") or spec["rules"])[-1]
    [match] = rule.get("match") or rule["matches"]
    weights = [each.get("weight", 0) for each in rule.get("route") or rule["backendRefs"]]
    return dig(match, "uri", "prefix") or match["path"]["value"], weights


def owners(live, field):
    """The managers that own `spec.<field>`."""
    entries = live["metadata"]["managedFields"]
    return {
        each["manager"] for each in entries if f"f:{field}" in dig(each, "fieldsV1", "f:spec", default={})
    }


def running(app):
    """What a restart or a new revision would change."""
    sets = app.cluster.list("apps", "ReplicaSet", app.namespace)
    pods = [x for x in app.cluster.list("", "Pod", app.namespace) if "deletionTimestamp" not in x["metadata"]]
    return {uid(each): each["spec"]["replicas"] for each in sets}, set(map(uid, pods))
