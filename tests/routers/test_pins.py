import pytest

import cede.routers as routers
from cede.config.errors import RouteError
from cede.config.manifest import annotations
from cede.config.names import HASH_LABEL, PINNED_BY_ANNOTATION
from cede.config.traffic import Reading, Traffic
from tests.support.router_samples import CANARY, STABLE, destination_rule, istio, routes_of, with_subsets

PINS = Traffic(stable_hash="old", canary_hash="new")
STABLE_SERVICE, CANARY_SERVICE, RULE, _ = routes_of(with_subsets(istio()))


def service(**spec):
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": STABLE}, "spec": spec}


@pytest.mark.parametrize(("route", "pin"), [(STABLE_SERVICE, "old"), (CANARY_SERVICE, "new")])
def test_a_service_gains_only_the_hash_and_the_rollouts_name(route, pin):
    git = service(selector={"app": "shop"})
    pinned = routers.overlay(route, git, PINS)
    assert pinned["spec"] == {"selector": {"app": "shop", HASH_LABEL: pin}}
    assert annotations(pinned) == {PINNED_BY_ANNOTATION: "shop"}
    assert routers.overlay(route, pinned, Traffic()) == git


def test_pins_carry_over_to_an_edited_version():
    live = routers.overlay(RULE, destination_rule(), PINS)
    edited = destination_rule(subsets=("legacy", CANARY, STABLE))
    composed = routers.restore(RULE, edited, routers.borrowed(RULE, live))
    assert [each["labels"].get(HASH_LABEL) for each in composed["spec"]["subsets"]] == [None, "new", "old"]
    assert routers.read(RULE, composed) == Reading(stable_hash="old", canary_hash="new")


@pytest.mark.parametrize("labels", [{}, {"labels": {}}])
def test_a_subset_without_labels_returns_as_it_was(labels):
    git = destination_rule()
    git["spec"]["subsets"] = [{"name": name, **labels} for name in (STABLE, CANARY)]
    assert routers.restore(RULE, routers.overlay(RULE, git, PINS), routers.borrowed(RULE, git)) == git


@pytest.mark.parametrize(
    ("route", "git", "message"),
    [
        (STABLE_SERVICE, service(), "no selector"),
        (RULE, destination_rule(subsets=[STABLE]), f"no subset '{CANARY}'"),
        (RULE, destination_rule(subsets=[STABLE, CANARY, CANARY]), "more than one"),
    ],
)
def test_what_cannot_be_pinned_is_refused(route, git, message):
    with pytest.raises(RouteError, match=message):
        routers.check(route, git, [])
