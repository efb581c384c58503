import pytest

import cede.routers as routers
from cede.config.errors import RouteError, UnsupportedError
from cede.config.manifest import ObjectKey, clone
from cede.config.traffic import HeaderRoute, MirrorRoute, Traffic
from tests.support.router_samples import (
    CANARY,
    MANAGED,
    STABLE,
    TESTERS,
    destination_rule,
    destinations,
    istio,
    routes_of,
    steering,
    virtual_service,
    weights,
    with_subsets,
)


def lane(name=None, backends=((STABLE, 100), (CANARY, 0)), **more):
    return {"route": destinations(backends), **more} | ({"name": name} if name else {})


def managing(*names):
    return steering(istio(routes=list(names)) | {"managedRoutes": MANAGED})


def bound(routing, *objects, services=True):
    routes = routers.bind(routes_of(routing, services=services), {ObjectKey.of(x): x for x in objects}.get)
    return [route for route in routes if route.role == "split"]


def listed(manifest, section="http"):
    return [[each.get("weight") for each in x.get("route", [])] for x in manifest["spec"][section]]


@pytest.mark.parametrize(
    ("reference", "namespace", "name"),
    [
        ("edge", "ns", "edge"),
        ("edge.mesh", "mesh", "edge"),
        ("a.b.c", "c", "a.b"),
        ("a.b.cluster.local", "b", "a"),
    ],
)
def test_a_reference_may_name_another_namespace(reference, namespace, name):
    assert steering(istio(name=reference)).key[2:] == (namespace, name)


@pytest.mark.parametrize("suffix", ["", ".ns", ".ns.svc", ".ns.svc.cluster.local", ".ns.svc.corp.example"])
def test_hosts_may_be_short_or_full(suffix):
    route = steering(istio())
    git = virtual_service(http=[lane(None, [(STABLE + suffix, 100), (CANARY + suffix, 0)])])
    assert weights(route, routers.overlay(route, git, Traffic(30))) == (70, 30)


def test_a_service_of_the_same_name_in_another_namespace_is_a_third_party():
    route = steering(istio(name="edge.mesh"))
    backends = [(STABLE, 20), (f"{STABLE}.ns.svc.cluster.local", 80), (f"{CANARY}.ns.svc.cluster.local", 0)]
    git = virtual_service("mesh", http=[lane(None, backends)])
    assert listed(routers.overlay(route, git, Traffic(50))) == [[20, 40, 40]]


def test_several_virtual_services_get_a_route_each_and_repeats_add_up():
    services = [{"name": "a", "routes": ["x"]}, {"name": "b.mesh"}, {"name": "a", "routes": ["y"]}]
    first, second = bound({"istio": {"virtualServices": services}})
    git = virtual_service(name="a", http=[lane("x"), lane("y"), lane("z")])
    assert listed(routers.overlay(first, git, Traffic(10))) == [[90, 10], [90, 10], [100, 0]]
    assert second.key[2:] == ("mesh", "b")


def test_subsets_of_another_host_keep_their_weight_even_under_our_names():
    backends = [(f"shop/{STABLE}", 100), (f"shop/{CANARY}", 0), (f"legacy/{CANARY}", 20)]
    git = virtual_service(http=[lane(None, backends)])
    (route,) = bound(with_subsets(istio()), git, destination_rule(), services=False)
    live = routers.overlay(route, git, Traffic(50))
    assert listed(live) == [[50, 50, 20]]
    assert routers.restore(route, live, routers.borrowed(route, git)) == git


def test_tls_and_tcp_routes_are_selected_by_port_and_host():
    route = steering(istio(tlsRoutes=[{"port": 443, "sniHosts": ["b", "a"]}], tcpRoutes=[{"port": 2}]))
    git = virtual_service(
        tls=[lane(match=[{"port": 443, "sniHosts": hosts}]) for hosts in (["a"], ["a", "b"])],
        tcp=[lane(match=[{"port": port}]) for port in (2, 1)],
    )
    live = routers.overlay(route, git, Traffic(25))
    assert (listed(live, "tls"), listed(live, "tcp")) == ([[100, 0], [75, 25]], [[75, 25], [100, 0]])


def test_a_delegating_route_is_followed_to_the_destinations():
    root = virtual_service(http=[{"name": "web", "delegate": {"name": "inner", "namespace": "team"}}])
    pair = [(f"{STABLE}.ns.svc.cluster.local", 100), (f"{CANARY}.ns.svc.cluster.local", 0)]
    inner = virtual_service("team", "inner", hosts=[], http=[lane(None, [("docs", None)]), lane(None, pair)])
    (route,) = bound(istio(routes=["web"]), root, inner)
    assert route.key == ObjectKey.of(inner)
    assert listed(routers.overlay(route, inner, Traffic(40))) == [[None], [60, 40]]


REFUSED = {
    "two routes and none listed": (istio(), {"http": [lane("a"), lane("b")]}, "does not say which"),
    "a misspelt route": (istio(routes=["wbe"]), {"http": [lane("web")]}, "no route 'wbe'"),
    "no canary": (istio(routes=["a"]), {"http": [lane("a", [(STABLE, 100)])]}, f"no destination {CANARY}"),
    "no such port": (istio(tcpRoutes=[{"port": 1}]), {"tcp": [lane(match=[{"port": 2}])]}, "no route"),
    "two TCP routes and none listed": (istio(), {"tcp": [lane(), lane()]}, "does not say which"),
    "nothing to split": (
        istio(),
        {"http": [lane(None, [(STABLE, 0), (CANARY, 0), ("x", 9)])]},
        "weight of 0",
    ),
    "a quoted weight": (istio(), {"http": [lane(None, [(STABLE, "100"), (CANARY, 0)])]}, "without quotes"),
    "a repeated host": (istio(), {"http": [lane(None, [(STABLE, 1), (STABLE, 1), (CANARY, 0)])]}, "twice"),
    "a managed name in Git": (
        istio(routes=["web"]) | {"managedRoutes": MANAGED},
        {"http": [lane("testers"), lane("web")]},
        "'testers' is taken",
    ),
}


@pytest.mark.parametrize(("routing", "spec", "message"), REFUSED.values(), ids=list(REFUSED))
def test_a_virtual_service_that_cannot_carry_the_rollout_is_refused(routing, spec, message):
    with pytest.raises(RouteError, match=message) as refusal:
        routers.check(steering(routing), virtual_service(**spec), [Traffic(10)])
    assert "VirtualService ns/edge" in str(refusal.value)


def test_an_unlisted_route_to_the_same_service_gets_a_warning():
    git = virtual_service(http=[lane("admin", [(STABLE, None)]), lane("web")])
    (warning,) = routers.check(managing("web"), git, [])
    assert f"spec.http[admin]: also leads to {STABLE}" in warning


def test_an_owners_route_with_a_managed_name_is_not_cleared():
    live = virtual_service(http=[lane("testers", [("billing", None)]), lane("web")])
    assert routers.cleared(managing("web"), live) == live


def test_sibling_routes_of_every_sort_survive_a_header_step():
    siblings = [
        {"match": [{"uri": {"prefix": "/a"}}], "delegate": {"name": "other"}},
        {"match": [{"uri": {"prefix": "/b"}}], "redirect": {"uri": "/c"}},
        {"match": [{"uri": {"prefix": "/d"}}], "directResponse": {"status": 503}},
    ]
    route, git = managing("web"), virtual_service(http=[*siblings, lane("web")])
    live = routers.overlay(route, git, Traffic(20, header_routes=(TESTERS,)))
    assert live["spec"]["http"][:3] == siblings
    assert routers.restore(route, live, routers.borrowed(route, git)) == git


def test_a_header_route_keeps_the_scope_and_options_of_each_parent():
    api = lane("api", match=[{"uri": {"prefix": "/api"}}], rewrite={"uri": "/"})
    beta = lane("beta", match=[{"headers": {"x-beta": {"exact": "1"}}}])
    theirs = lane("theirs", [("billing", None)])
    git = virtual_service(http=[api, beta, theirs])
    live = routers.overlay(managing("api", "beta"), git, Traffic(header_routes=(TESTERS,)))
    tester, only_canary = {"x-canary": {"exact": "yes"}}, [(CANARY, 100)]
    assert live["spec"]["http"] == [
        lane(
            "testers",
            only_canary,
            match=[{"uri": {"prefix": "/api"}, "headers": tester}],
            rewrite={"uri": "/"},
        ),
        api,
        lane("testers-1", only_canary, match=[{"headers": {"x-beta": {"exact": "1"}} | tester}]),
        beta,
        theirs,
    ]


def test_any_one_header_of_a_step_is_enough():
    step = HeaderRoute("testers", tuple({"headerName": n, "headerValue": {"prefix": "v"}} for n in "ab"))
    live = routers.overlay(
        managing("web"), virtual_service(http=[lane("web")]), Traffic(header_routes=(step,))
    )
    assert live["spec"]["http"][0]["match"] == [{"headers": {name: {"prefix": "v"}}} for name in "ab"]


def test_a_mirror_route_carries_the_weights_and_stands_in_the_listed_order():
    step = MirrorRoute("shadow", ({"method": {"exact": "GET"}, "path": {"prefix": "/a/b"}},), 35)
    git = virtual_service(http=[lane("web", match=[{"uri": {"prefix": "/a"}}])])
    live = routers.overlay(managing("web"), git, Traffic(20, 100, (TESTERS,), (step,)))
    assert [each["name"] for each in live["spec"]["http"]] == ["testers", "shadow", "web"]
    assert live["spec"]["http"][1] == lane(
        "shadow",
        [(STABLE, 80), (CANARY, 20)],
        match=[{"uri": {"prefix": "/a/b"}, "method": {"exact": "GET"}}],
        mirror={"host": CANARY},
        mirrorPercentage={"value": 35},
    )


def test_a_mirror_from_git_goes_on_beside_the_rollouts():
    git = virtual_service(http=[lane("web", mirror={"host": "audit"})])
    live = routers.overlay(managing("web"), git, Traffic(mirror_routes=(MirrorRoute("shadow", ({},), 5),)))
    mirrors = [
        (x["destination"]["host"], x["percentage"]["value"]) for x in live["spec"]["http"][0]["mirrors"]
    ]
    assert mirrors == [("audit", 100), (CANARY, 5)]
    assert "mirror" not in live["spec"]["http"][0]


@pytest.mark.parametrize(
    ("parent", "message"),
    [
        ({"match": [{"uri": {"prefix": "/b"}}]}, "matches no request"),
        ({"match": [{"uri": {"prefix": "/a"}}], "rewrite": {"uri": "/"}}, "rewrites the prefix"),
        ({"match": [{"uri": {"regex": "/a.+"}}]}, "cannot be written as one match"),
    ],
)
def test_a_mirror_that_cannot_keep_its_parents_meaning_is_refused(parent, message):
    traffic = Traffic(mirror_routes=(MirrorRoute("shadow", ({"path": {"prefix": "/a/b"}},)),))
    with pytest.raises(RouteError, match=message):
        routers.check(managing("web"), virtual_service(http=[lane("web", **parent)]), [traffic])


def test_an_unnamed_route_is_recognised_after_an_edit_to_its_match():
    route, git = steering(istio()), virtual_service(http=[lane(match=[{"uri": {"prefix": "/a"}}])])
    live = routers.overlay(route, git, Traffic(30))
    edited = clone(git)
    edited["spec"]["http"][0]["match"][0]["uri"]["prefix"] = "/b"
    assert routers.restore(route, edited, routers.borrowed(route, live)) == routers.overlay(
        route, edited, Traffic(30)
    )


def test_routes_of_a_section_that_the_virtual_service_lacks_get_a_warning():
    git = virtual_service(tls=[lane(match=[{"port": 443}])])
    (route,) = bound(istio(routes=["primary"], tlsRoutes=[{"port": 443}], tcpRoutes=[{"port": 1}]), git)
    warnings = routers.check(route, git, [Traffic(10)])
    assert ["spec.http" in warnings[0], "spec.tcp" in warnings[1]] == [True, True]
    assert listed(routers.overlay(route, git, Traffic(10)), "tls") == [[90, 10]]
    with pytest.raises(UnsupportedError, match="setHeaderRoute"):
        routers.check_features([route], [Traffic(header_routes=(TESTERS,))])


@pytest.mark.parametrize("suffix", [".mesh.internal", ".ns.svc.clusterset.local"])
def test_a_host_of_the_mesh_counts_by_its_first_label_with_a_warning(suffix):
    route = steering(istio())
    git = virtual_service(http=[lane(None, [(STABLE + suffix, 100), (CANARY + suffix, 0)])])
    assert weights(route, routers.overlay(route, git, Traffic(30))) == (70, 30)
    assert STABLE + suffix in routers.check(route, git, [])[0]
