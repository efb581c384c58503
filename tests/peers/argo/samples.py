"""The apps that these tests roll out."""

from tests.agent.rollout.beside import shop as beside
from tests.peers.processes import GATEWAY_PLUGIN, program
from tests.support.apps import edited
from tests.support.argo import INSTANCE_LABEL
from tests.support.rollouts import (
    host_level,
    manifest,
    pause,
    rollout,
    service,
    subset_level,
    weight,
)

QUICK = {"scaleDownDelaySeconds": 1, "abortScaleDownDelaySeconds": 1}
STEPS = weight(20), pause(), weight(60), pause()
HEADER = {
    "setHeaderRoute": {"name": "beta", "match": [{"headerName": "x-beta", "headerValue": {"exact": "<yes>"}}]}
}
MIRROR = {
    "setMirrorRoute": {
        "name": "shadow",
        "percentage": 100,
        "match": [{"method": {"exact": "GET"}, "headers": {"x-shadow": {"exact": "yes"}}}],
    }
}
ANALYSIS = {"templates": [{"templateName": "verdict"}], "args": [{"name": "unused", "value": "1"}]}


def by_host(*steps, **options):
    options = {name: value for name, value in (QUICK | options).items() if value is not None}
    return host_level(*steps or STEPS, managed=["beta", "shadow"], **options)


def by_subset(*steps, **options):
    return subset_level(*steps or STEPS, managed=["beta", "shadow"], **QUICK | options)


def by_gateway(*steps):
    program(GATEWAY_PLUGIN)
    first, *others = beside.by_gateway()
    canary = first["spec"]["strategy"]["canary"]
    canary |= QUICK | {"steps": list(steps or STEPS)}
    canary["trafficRouting"]["managedRoutes"] = [{"name": "beta"}]
    return [first, *others]


def without_router(*steps, **options):
    return [rollout(*steps or STEPS, **options)]


def blue_green(**options):
    strategy = {"activeService": "active", "previewService": "preview", "autoPromotionEnabled": False}
    return [rollout(blue_green=strategy | QUICK | options, replicas=1), service("active"), service("preview")]


def verdict(shop, **metric):
    """It asks the test's own server for `shop.verdict`. Any but good and bad is inconclusive."""
    conditions = {"successCondition": 'result == "good"', "failureCondition": 'result == "bad"'}
    provider = {"web": {"url": shop.metric_url, "jsonPath": "{$.verdict}"}}
    spec = {
        "args": [{"name": "unused", "value": "0"}],
        "metrics": [{"name": "verdict", "provider": provider} | conditions | metric],
    }
    return manifest("argoproj.io/v1alpha1", "AnalysisTemplate", "verdict", spec)


def for_cede(manifests):
    def label(each):
        if each["kind"] == "Rollout":
            each["metadata"].setdefault("labels", {})[INSTANCE_LABEL] = "cede"

    return [edited(each, label) for each in manifests]
