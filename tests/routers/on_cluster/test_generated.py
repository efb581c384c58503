"""SMI and NGINX, whose objects are the rollout's own."""

import pytest

import cede.routers as routers
from cede.config.traffic import Traffic
from tests.support.router_samples import CANARY, STABLE, ingress, routes_of, steering, weights

PREFIX = "nginx.ingress.kubernetes.io"


@pytest.mark.parametrize(("version", "written"), [("v1alpha1", ["30", "70"]), ("v1alpha4", [30, 70])])
def test_a_traffic_split_is_written_in_the_served_version(version, written):
    route = steering({"smi": {}})
    split = routers.overlay(route, {}, Traffic(30), version=f"split.smi-spec.io/{version}")
    backends = [{"service": name, "weight": w} for name, w in zip((CANARY, STABLE), written, strict=True)]
    assert split == {
        "apiVersion": f"split.smi-spec.io/{version}",
        "kind": "TrafficSplit",
        "metadata": {"name": "shop", "namespace": "ns"},
        "spec": {"service": STABLE, "backends": backends},
    }
    assert weights(route, split) == (30, 70)


def test_a_traffic_split_takes_its_name_and_root_from_the_rollout():
    split = routers.overlay(steering({"smi": {"trafficSplitName": "s", "rootService": "r"}}), {}, Traffic())
    assert (split["metadata"]["name"], split["spec"]["service"]) == ("s", "r")


def test_fractional_quantities_keep_their_ratio():
    backends = [{"service": STABLE, "weight": "1"}, {"service": CANARY, "weight": "250m"}]
    assert routers.read(steering({"smi": {}}), {"spec": {"backends": backends}}).splits[0].share(CANARY) == 20


def test_a_canary_ingress_has_only_the_paths_to_stable_and_only_the_class_annotation():
    source = ingress(backends=[(STABLE, None), ("docs", None)])
    source["metadata"]["annotations"] = {
        "kubernetes.io/ingress.class": "inner",
        "cert-manager.io/issuer": "a",
    }
    source["spec"]["tls"] = [{"secretName": "shop"}]
    source["spec"]["rules"] += ingress(backends=[("docs", None)])["spec"]["rules"]
    canary = routers.overlay(steering({"nginx": {"stableIngress": "edge"}}), source, Traffic(15))
    path = {
        "path": f"/{STABLE}",
        "pathType": "Prefix",
        "backend": {"service": {"name": CANARY, "port": {"number": 80}}},
    }
    marks = {
        "kubernetes.io/ingress.class": "inner",
        f"{PREFIX}/canary": "true",
        f"{PREFIX}/canary-weight": "15",
    }
    assert canary["metadata"] == {"name": "shop-edge-canary", "namespace": "ns", "annotations": marks}
    assert canary["spec"] == {
        "ingressClassName": "nginx",
        "tls": [{"secretName": "shop"}],
        "rules": [{"host": "shop.example.test", "http": {"paths": [path]}}],
    }


def test_computed_annotations_win_over_the_rollouts_own():
    settings = {
        "stableIngress": "edge",
        "annotationPrefix": "x.test",
        "additionalIngressAnnotations": {"canary-by-header": "X-Canary", "canary-weight": "99"},
        "canaryIngressAnnotations": {"note": "as written", "x.test/canary": "false"},
    }
    route = steering({"nginx": settings, "maxTrafficWeight": 1000})
    canary = routers.overlay(route, ingress(), Traffic(5, 1000))
    assert canary["metadata"]["annotations"] == {
        "x.test/canary-by-header": "X-Canary",
        "note": "as written",
        "x.test/canary": "true",
        "x.test/canary-weight": "5",
        "x.test/canary-weight-total": "1000",
    }
    assert weights(route, canary) == (995, 5)
    assert routers.overlay(route, ingress(), Traffic()) == routers.overlay(route, ingress(), Traffic(0, 1000))


def test_each_stable_ingress_gets_a_canary_whose_name_fits():
    *_, short, long = routes_of({"nginx": {"stableIngresses": ["a", "b" * 253]}})
    assert (short.source.name, short.key.name) == ("a", "shop-a-canary")
    assert (len(long.key.name), long.key.name[-8:]) == (253, "b-canary")
