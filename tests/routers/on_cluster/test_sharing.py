"""Several Rollouts on one route object."""

import pytest

from cede.agent.loans.annotation import loans_of
from tests.routers.apps import HEADER_STEP, App
from tests.support.gitrepo import GitRepo
from tests.support.rollouts import pause, weight
from tests.support.router_samples import destinations, gateway, gateway_route, istio, rule, virtual_service

NAMES = ("shop", "cart")


def pair(name):
    return [(f"{name}-stable", 100), (f"{name}-canary", 0)]


def istio_setup(namespace):
    http = [
        {"name": x, "match": [{"uri": {"prefix": f"/{x}"}}], "route": destinations(pair(x))} for x in NAMES
    ]
    return virtual_service(namespace, http=http), lambda name: istio(routes=[name])


def gateway_setup(namespace):
    rules = [rule(f"/{name}", pair(name), name=name) for name in NAMES]
    return gateway_route(*rules, namespace=namespace), lambda name: gateway(httpRoute="edge")


@pytest.mark.parametrize(("setup", "apps"), [(istio_setup, "one app"), (gateway_setup, "two apps")])
def test_neither_rollout_disturbs_the_other(setup, apps, shop, promises, cede, cluster, namespace, tmp_path):
    git, routing = setup(namespace)
    cart = shop if apps == "one app" else App(cede, cluster, GitRepo(tmp_path / "cart"), namespace, "cart")
    promises.learn_from(cart.repo)
    for app, name, percent in ((shop, "shop", 20), (cart, "cart", 60)):
        header = {"setHeaderRoute": HEADER_STEP["setHeaderRoute"] | {"name": f"try-{name}"}}
        settings = routing(name) | {"managedRoutes": [{"name": f"try-{name}"}]}
        app.define(settings, name=name, steps=[weight(percent), header, pause()])
    shop.files["routes.yaml"] = [git]
    shop.sync()
    cart.sync()

    def standing():
        live = shop.live(git)
        rules = live["spec"].get("http") or live["spec"]["rules"]
        return [each["name"] for each in rules], sorted(x.borrower.name for x in loans_of(live).values())

    shop.release("app:2", "shop")
    cart.release("app:2", "cart")
    with promises.traffic_held():
        git["metadata"]["labels"]["edited"] = "yes"
        shop.sync()
    assert standing() == (["try-shop", "shop", "try-cart", "cart"], ["cart", "shop"])
    shop.promote(name="shop")
    assert standing() == (["shop", "try-cart", "cart"], ["cart"])
    cart.abort("cart")
    assert standing() == (["shop", "cart"], [])
    assert promises.percentages(git["kind"], "edge", "shop") == [0, 20, 100, 0]
    assert promises.percentages(git["kind"], "edge", "cart") == [0, 60, 0]
    promises.check_handed_back()
    assert shop.diff().exit_code == 0
