"""The real Argo Rollouts drives, while `cede run` syncs with self-heal on and no ignore rule."""

import time
from functools import partial

import pytest

from tests.agent.rollout.beside.shop import owners, prefix_and_weights, with_prefix, with_third
from tests.peers.argo.history import changes
from tests.peers.argo.rig import Crowd, argo_rollouts
from tests.peers.argo.samples import HEADER, MIRROR, by_gateway, by_host, by_subset
from tests.support.apps import managers
from tests.support.audit import record_requests
from tests.support.rollouts import pause, weight

pytestmark = pytest.mark.timeout(1800)

ROUTES = ("VirtualService", "HTTPRoute")
WATCHED = 5  # Seconds. Both sides answer a write within a fraction of one.
APPS = {  # Its manifests, and its weights and managed routes at the pause.
    "host": (lambda: by_host(weight(20), pause()), (80, 20), []),
    "subset": (lambda: by_subset(weight(20), pause()), (80, 20), []),
    "third": (lambda: with_third(by_subset(weight(20), pause())), (60, 20, 20), []),
    "rescaled": (lambda: with_stable_weight(by_host(weight(20), pause()), 1), (80, 20), []),
    "managed": (lambda: by_host(weight(20), HEADER, MIRROR, pause()), (80, 20), ["beta", "shadow"]),
    "gateway": (lambda: by_gateway(weight(20), pause()), (80, 20), []),
    "gateway-header": (lambda: by_gateway(weight(20), HEADER, pause()), (80, 20), ["beta"]),
}


def with_stable_weight(manifests, number):
    manifests[1]["spec"]["http"][0]["route"][0]["weight"] = number
    return manifests


def edit_route(shop, prefix):
    shop.commit(with_prefix(shop.in_git(*ROUTES), prefix))
    shop.until(lambda: f"'{prefix}'" in str(shop.live(*ROUTES)["spec"]), f"the edit {prefix} to be synced")


def is_cedes_alone(shop):
    fields = {"VirtualService": "http", "HTTPRoute": "rules", "DestinationRule": "subsets"}
    objects = [shop.app.get(*key) for key in shop.git if key[0] in (*fields, "Service")]
    return managers(shop.live(*ROUTES)) == {"cede"} and all(
        owners(each, fields.get(each["kind"], "selector")) == {"cede"} for each in objects
    )


def follow(manifests, weights, managed, shop):
    shop.commit(*manifests())
    yield
    shop.rests("app:1")
    resting = prefix_and_weights(shop.app, shop.in_git(*ROUTES))[1]
    for image, verb, phase in (("app:2", "promote", "Healthy"), ("app:3", "abort", "Degraded")):
        start = shop.mark()
        shop.release(image)
        shop.reaches("Paused", image, weights=(weights,))
        paused = shop.mark()
        assert list(shop.now().managed) == managed
        edit_route(shop, f"/during-{verb}")
        yield
        assert len(changes(each.traffic for each in shop.since(paused))) == 1
        assert changes(each.weights for each in shop.since(start)) == [(tuple(resting),), (weights,)]

        shop.ask(verb)
        shop.rests(image, phase, serving="app:2")
        shop.until(partial(is_cedes_alone, shop), "cede to be the only manager")
        edit_route(shop, f"/after-{verb}")
        yield
        assert prefix_and_weights(shop.app, shop.in_git(*ROUTES)) == (f"/after-{verb}", resting)
        assert is_cedes_alone(shop)


def with_a_subset_that_argo_deletes(shop):
    manifests = by_subset()
    manifests[2]["spec"]["subsets"].append({"name": "old", "labels": {"app": "old"}})
    shop.commit(*manifests)
    yield
    shop.rests("app:1")
    shop.until(lambda: "has deleted the subset old" in shop.agent.output, "cede to report it")


@pytest.fixture(scope="module")
def followed(sandbox, tmp_path_factory):
    """The crowd, and each side's writes in each stretch in which nobody asked for anything."""
    scenarios, writes = {name: partial(follow, *app) for name, app in APPS.items()}, []
    scenarios["extra-subset"] = with_a_subset_that_argo_deletes
    with argo_rollouts(sandbox), Crowd(sandbox, tmp_path_factory.mktemp("follow"), scenarios) as crowd:
        crowd.advance()
        with crowd.agent():
            for _ in range(4):
                crowd.advance()
                time.sleep(WATCHED)  # For the answers to the last edit.
                with record_requests(sandbox, ("cede/", "rollouts-controller", "gatewayAPI")) as made:
                    time.sleep(WATCHED)
                writes.append(made.writes_except_leases)
            crowd.advance()
        yield crowd, writes


@pytest.mark.parametrize("name", APPS)
def test_edits_land_without_moving_traffic_and_the_route_comes_back(followed, name):
    shop = followed[0][name]
    rollouts = [each.body for each in shop.versions() if each.key.kind == "Rollout" and each.body]
    assert not any(each["metadata"].get("finalizers") for each in rollouts), "cede drove it"


def test_a_subset_that_argo_deletes_is_reported_and_not_fought_over(followed):
    assert len(followed[0]["extra-subset"].live("DestinationRule")["spec"]["subsets"]) == 2


def test_neither_side_writes_in_a_loop(followed):
    # The sync that fails for the deleted subset is tried again, and notes that in its record.
    writes = [[x.uri for x in stretch if "cede-app-extra-subset" not in x.name] for stretch in followed[1]]
    assert writes == [[]] * 4
