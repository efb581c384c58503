"""The first stored version of an object that is made again already carries its rollout's state."""

import pytest

from cede.config.manifest import dig, uid
from cede.config.names import LOANS_ANNOTATION, PINNED_BY_ANNOTATION
from tests.agent.rollout.beside.shop import QUICK, by_host, by_subset
from tests.agent.rollout.beside.test_follow import in_mid_canary
from tests.support.agent import Agent
from tests.support.apps import annotated, edited
from tests.support.argo import Argo
from tests.support.rollouts import host_level, pause, rollout, service, weight, with_image

HEADER = {"setHeaderRoute": {"name": "beta", "match": [{"headerName": "x", "headerValue": {"exact": "1"}}]}}


def names(manifests):
    return [(each["kind"], each["metadata"]["name"]) for each in manifests]


def carried(live):
    notes = dig(live, "metadata", "annotations", default={})
    spec = [live["spec"].get(field) for field in ("selector", "subsets", "http")]
    return spec, notes.get(PINNED_BY_ANNOTATION), LOANS_ANNOTATION in notes


def first_version(app, promises, kind, name):
    present = uid(app.get(kind, name))
    return next(each for each in promises.history(kind, name) if uid(each) == present)


def assert_made_again_as_they_were(app, promises, manifests, heal):
    before = {name: app.get(*name) for name in names(manifests)}
    with promises.others():
        for name, live in before.items():
            app.cluster.delete(app.key(*name), uid(live))
    heal()
    for name, live in before.items():
        assert carried(first_version(app, promises, *name)) == carried(live)


def test_a_driven_canarys_objects_come_back_as_they_were_at_every_stage(app, promises):
    workload, *objects = host_level(HEADER, weight(20), pause(), managed=["beta"], **QUICK)
    app.deploy(workload, *objects, flags=["--wait"])
    assert_made_again_as_they_were(app, promises, objects, app.sync)
    app.deploy(with_image(workload, "app:2"), flags=["--wait"])
    assert_made_again_as_they_were(app, promises, objects, app.sync)
    app.assert_converged()

    pinned = app.get("Service", "web-canary")
    headless = edited(objects[2], lambda each: each["spec"].update(clusterIP="None"))
    app.deploy(annotated(headless, {"sync-options": "Force=true"}))
    remade = first_version(app, promises, "Service", "web-canary")
    assert (uid(remade) != uid(pinned), carried(remade)) == (True, carried(pinned))

    app.rollout("abort")
    assert_made_again_as_they_were(app, promises, objects, app.sync)
    promises.check_handed_back()


def test_the_services_of_a_blue_green_come_back_on_their_own_revisions(app, promises):
    services = [service("active"), service("preview")]
    strategy = {"activeService": "active", "previewService": "preview", "autoPromotionEnabled": False}
    workload = rollout(blue_green=strategy, replicas=1)
    app.deploy(workload, *services, flags=["--wait"])
    app.deploy(with_image(workload, "app:2"), flags=["--wait"])
    assert_made_again_as_they_were(app, promises, services, app.sync)


@pytest.mark.parametrize("manifests", [by_host, by_subset])
def test_a_followed_canarys_objects_come_back_as_they_were(app, promises, manifests):
    argo = Argo(app.cluster, app.namespace)
    route, rest = in_mid_canary(app, argo, manifests())
    with promises.excused("P1"):  # The watcher knows a followed weight only from the version before.
        assert_made_again_as_they_were(app, promises, [route, *rest], app.sync)
        if manifests is by_subset:
            pinned = app.get("DestinationRule", "web")
            app.tamper("DestinationRule", "web", lambda each: each["spec"]["subsets"].pop())
            app.sync()
            assert carried(app.get("DestinationRule", "web")) == carried(pinned)
    argo.abort()
    assert_made_again_as_they_were(app, promises, [route, *rest], app.sync)


def test_self_heal_makes_them_again_as_they_were(app, promises, sandbox, state_namespace):
    workload, *objects = host_level(HEADER, weight(20), pause(), managed=["beta"], **QUICK)
    app.configure(syncPolicy={"automated": {"selfHeal": True}})
    app.deploy(workload, *objects, flags=["--wait"])
    app.deploy(with_image(workload, "app:2"), flags=["--wait"])
    with Agent(sandbox, state_namespace, "-f", app.file) as agent:
        agent.until_status("Synced")
        for each in objects[:2]:
            [name] = names([each])
            assert_made_again_as_they_were(
                app, promises, [each], lambda name=name: agent.until(lambda: app.get(*name))
            )
