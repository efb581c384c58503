"""Whether Flagger's verdict is about what Git last gave it. The objects are as Flagger leaves them."""

import pytest

from cede.agent.health.rules import health_of
from cede.agent.kube.clock import timestamp
from cede.agent.kube.errors import Forbidden
from cede.config.manifest import ObjectKey
from tests.agent.rollout.flagger.samples import canary
from tests.support.apps import config_map, container
from tests.support.rollouts import deployment

PROMOTED, VERDICT, LATER = 100, 200, 300


def written(manifest, at, fields):
    entries = [{"time": timestamp(at), "fieldsV1": fields}]
    entries += [{"time": timestamp(VERDICT), "fieldsV1": {"f:spec": {"f:replicas": {}}}}]
    return manifest | {"metadata": manifest["metadata"] | {"managedFields": entries}}


def pods(image="app:1", at=PROMOTED, suffix="", **notes):
    made = deployment(f"web{suffix}", image=image)
    container(made)["envFrom"] = [{"configMapRef": {"name": f"settings{suffix}"}}]
    made["spec"]["template"]["metadata"]["annotations"] = notes | ({"flagger-id": "a"} if suffix else {})
    return written(made, at, {"f:spec": {"f:template": {"f:spec": {}}}})


def primary(image="app:1", **notes):
    return pods(image, suffix="-primary", **notes)


def settings(level="1", at=PROMOTED, suffix=""):
    return written(config_map(f"settings{suffix}", level=level), at, {"f:data": {"f:level": {}}})


def said(phase, applied="new", looked=VERDICT, **more):
    return {
        "phase": phase,
        "lastAppliedSpec": applied,
        "lastPromotedSpec": "old",
        "lastTransitionTime": timestamp(looked),
        "conditions": [{"type": "Promoted", "lastUpdateTime": timestamp(VERDICT)}],
        "trackedConfigs": {"configmap/settings": "a", "secret/hidden": "b"},
    } | more


RESTARTED = {"kubectl.kubernetes.io/restartedAt": "now"}
CASES = {
    "at rest": (said("Succeeded"), [], "Healthy"),
    "a new image": (said("Initialized"), [pods("app:2", LATER)], "Progressing"),
    "a new pod annotation": (said("Succeeded"), [pods(at=LATER, a="b")], "Progressing"),
    "new settings": (said("Succeeded"), [settings("2", LATER)], "Progressing"),
    "a new image during the promotion": (said("Succeeded"), [pods("app:2", VERDICT - 1)], "Progressing"),
    "an edit beside the template": (said("Succeeded"), [pods(at=LATER), primary(**RESTARTED)], "Healthy"),
    "a primary that a webhook changed": (said("Succeeded"), [pods(at=1), primary("mirror/app:1")], "Healthy"),
    "a failed image": (said("Failed"), [pods("app:2", VERDICT - 1)], "Degraded"),
    "failed settings": (said("Failed", "old"), [settings("2", VERDICT - 1)], "Degraded"),
    "a failed promotion": (said("Failed", "old", canaryWeight=100), [], "Degraded"),
    "a fix": (said("Failed", looked=LATER - 1), [pods("app:3", LATER)], "Progressing"),
    "a fix to the settings": (said("Failed"), [pods("app:2"), settings("3", LATER)], "Progressing"),
    "a fix being taken up": (said("Failed", "newer", LATER + 10), [pods("app:3", LATER)], "Progressing"),
    "an edit that starts nothing": (said("Failed", looked=LATER + 21), [pods("app:2", LATER)], "Degraded"),
    "a revert": (said("Failed", "old", LATER + 1), [pods(at=LATER)], "Healthy"),
}


@pytest.mark.parametrize(("status", "changed", "state"), CASES.values(), ids=list(CASES))
def test_flaggers_verdict_counts_only_for_the_revision_that_it_judged(status, changed, state):
    there = [pods(), primary(), settings(), settings(suffix="-primary"), *changed]

    def get(key):
        if key.kind == "Secret":
            raise Forbidden("no", status=403)
        return {ObjectKey.of(each): each for each in there}.get(key)

    assert health_of(canary() | {"status": status}, get).state == state
