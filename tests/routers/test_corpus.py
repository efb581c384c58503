"""Argo Rollouts' own examples, as their users have them."""

import pytest
import yaml

import cede.routers as routers
from cede.config.manifest import ObjectKey
from cede.config.rollouts.routing import routing_of
from cede.config.traffic import Traffic
from tests.support.shared import require_shared

EXAMPLES = [
    "getting-started/istio/*",
    "getting-started/nginx/*",
    "getting-started/smi/*",
    "istio/*mirror*",
    "istio/*subset*",
]


@pytest.mark.parametrize("pattern", EXAMPLES)
def test_an_example_carries_a_canary_unchanged(pattern):
    files = require_shared("corpus", "rollouts").glob(pattern)
    manifests = [each for file in files for each in yaml.safe_load_all(file.read_bytes()) if each]
    for each in manifests:
        each["metadata"]["namespace"] = "ns"
    objects = {ObjectKey.of(each): each for each in manifests}
    (rollout,) = (each for each in manifests if each["kind"] == "Rollout")
    shares = []
    for route in routers.bind(routers.routes_for(routing_of(rollout)), objects.get):
        base = objects.get(route.source or route.key, {})
        assert routers.check(route, base, []) == []
        live = routers.overlay(route, base, Traffic(30))
        shares += [split.share(split.canary) for split in routers.read(route, live).splits]
    assert set(shares) == {30}
