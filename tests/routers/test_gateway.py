import pytest

import cede.routers as routers
from cede.config.errors import RouteError, UnsupportedError
from cede.config.traffic import HeaderRoute, MirrorRoute, Traffic
from tests.support.router_samples import (
    CANARY,
    MANAGED,
    SAMPLES,
    STABLE,
    TESTERS,
    backend_refs,
    gateway,
    gateway_route,
    routes_of,
    rule,
    steering,
    weights,
)

ROUTE = steering(gateway(httpRoute="edge") | {"managedRoutes": MANAGED})
GRPC = steering(gateway(grpcRoute="edge") | {"managedRoutes": MANAGED})
HEADER_STEP = Traffic(header_routes=(TESTERS,))
TESTER = {"name": "x-canary", "type": "Exact", "value": "yes"}
THEIRS = [("billing", None)]
REWRITE = {
    "type": "URLRewrite",
    "urlRewrite": {"path": {"type": "ReplacePrefixMatch", "replacePrefixMatch": "/"}},
}


def prefix(value, **more):
    return {"path": {"type": "PathPrefix", "value": value}, **more}


def mirroring(*matches, percentage=100):
    return Traffic(mirror_routes=(MirrorRoute("shadow", matches, percentage),))


def rules_under(traffic, *rules):
    return routers.overlay(ROUTE, gateway_route(*rules), traffic)["spec"]["rules"]


def test_an_omitted_weight_is_one_so_the_canary_is_put_to_rest():
    git = gateway_route(rule("/", [(STABLE, None), (CANARY, None)]))
    assert weights(ROUTE, git) == (1, 1)
    assert weights(ROUTE, routers.overlay(ROUTE, git, Traffic())) == (100, 0)


def test_a_rule_that_lists_stable_alone_keeps_all_its_traffic():
    admin = rule("/admin", [(STABLE, None)])
    assert rules_under(Traffic(100), admin, rule("/"))[0] == admin
    assert "also leads to" in routers.check(ROUTE, gateway_route(admin, rule("/")), [])[0]


@pytest.mark.parametrize("elsewhere", [{"namespace": "other"}, {"group": "example.test", "kind": "Bucket"}])
def test_a_namesake_of_another_namespace_or_kind_is_a_third_party(elsewhere):
    backends = [{"name": CANARY, "weight": 20, **elsewhere}, *backend_refs([(STABLE, 80), (CANARY, 0)])]
    (live,) = rules_under(Traffic(50), {"backendRefs": backends})
    assert [each["weight"] for each in live["backendRefs"]] == [20, 40, 40]


def test_a_route_in_another_namespace_must_name_the_services_namespace():
    route = steering(gateway(httpRoute="edge", namespace="infra"))
    with pytest.raises(RouteError, match=f"Found: infra/{STABLE}"):
        routers.check(route, gateway_route(rule("/"), namespace="infra"), [])
    git = gateway_route(
        {"backendRefs": [each | {"namespace": "ns"} for each in backend_refs()]}, namespace="infra"
    )
    assert weights(route, routers.overlay(route, git, Traffic(5))) == (95, 5)


def test_the_servers_defaults_do_not_change_which_rule_is_which():
    git = gateway_route({"backendRefs": backend_refs([(STABLE, 7), (CANARY, 0)])}, rule("/b"))
    defaults = {"group": "", "kind": "Service"}
    live = gateway_route(
        *(
            {
                "matches": [prefix(path)],
                "backendRefs": [x | defaults for x in backend_refs([(STABLE, 1), (CANARY, 1)])],
            }
            for path in ("/b", "/")
        )
    )
    restored = routers.restore(ROUTE, live, routers.borrowed(ROUTE, git))
    assert [split.weights[STABLE] for split in routers.read(ROUTE, restored).splits] == [100, 7]


@pytest.mark.parametrize(
    ("selector", "selected"),
    [
        ({"matchLabels": {"team": "shop"}}, True),
        ({"matchLabels": {"team": "cart"}}, False),
        ({"matchExpressions": [{"key": "team", "operator": "In", "values": ["cart", "shop"]}]}, True),
        ({"matchExpressions": [{"key": "team", "operator": "NotIn", "values": ["shop"]}]}, False),
        ({"matchExpressions": [{"key": "team", "operator": "Exists"}]}, True),
        ({"matchExpressions": [{"key": "team", "operator": "DoesNotExist"}]}, False),
    ],
)
def test_a_selector_picks_routes_of_its_kind_and_namespace(selector, selected):
    route = steering(gateway(httpRouteSelector=selector))
    assert routers.selects(route, gateway_route()) == selected
    assert not routers.selects(route, gateway_route(namespace="other"))
    assert not routers.selects(route, gateway_route(kind="GRPCRoute"))


def test_a_route_that_is_both_named_and_selected_is_steered_once():
    routes = routes_of(gateway(httpRoute="edge", httpRoutes=[{"name": "edge"}], httpRouteSelector={}))
    (covering,) = (route for route in routes if routers.selects(route, gateway_route()))
    assert covering.key.name == "edge"


def test_listed_routes_take_header_steps_only_when_asked():
    listed = [{"name": "edge"}, {"name": "inner", "useHeaderRoutes": True}]
    *_, plain, asked = routes_of(gateway(httpRoutes=listed) | {"managedRoutes": MANAGED})
    git = gateway_route(rule("/"))
    assert routers.overlay(plain, git, HEADER_STEP) == git
    assert routers.read(asked, routers.overlay(asked, git, HEADER_STEP)).managed == ("testers",)
    with pytest.raises(UnsupportedError, match="useHeaderRoutes"):
        routers.check_features([plain], [HEADER_STEP])


def test_a_header_route_keeps_the_scope_and_filters_of_each_parent():
    beta_header = {"name": "x-beta", "type": "Exact", "value": "1"}
    api = rule("/api", filters=[REWRITE])
    beta = {"matches": [prefix("/beta", headers=[beta_header])], "backendRefs": backend_refs()}
    theirs, canary = rule("/", THEIRS), backend_refs([(CANARY, 100)])
    assert rules_under(HEADER_STEP, api, beta, theirs) == [
        {
            "name": "testers",
            "matches": [prefix("/api", headers=[TESTER])],
            "filters": [REWRITE],
            "backendRefs": canary,
        },
        api,
        {
            "name": "testers-1",
            "matches": [prefix("/beta", headers=[beta_header, TESTER])],
            "backendRefs": canary,
        },
        beta,
        theirs,
    ]


def test_all_headers_of_a_step_must_match_and_a_prefix_stays_text():
    step = HeaderRoute(
        "testers", (*TESTERS.match, {"headerName": "Agent", "headerValue": {"prefix": "v1.2("}})
    )
    (match,) = rules_under(Traffic(header_routes=(step,)), rule("/"))[0]["matches"]
    assert match["headers"] == [
        TESTER,
        {"name": "agent", "type": "RegularExpression", "value": r"^v1\.2\(.*"},
    ]


def test_a_users_rule_to_the_canary_alone_outlasts_the_hand_back():
    git = gateway_route(rule("/preview", [(CANARY, None)]), rule("/"))
    live = routers.overlay(ROUTE, git, HEADER_STEP)
    assert routers.restore(ROUTE, live, routers.borrowed(ROUTE, git)) == git


def test_a_header_route_may_not_outrank_another_teams_rule():
    theirs = {
        "matches": [{"headers": [{"name": "x-team", "value": "b"}]}],
        "backendRefs": backend_refs(THEIRS),
    }
    with pytest.raises(RouteError, match=r"would outrank spec.rules\[1\]"):
        rules_under(HEADER_STEP, rule("/"), theirs)
    assert len(rules_under(HEADER_STEP, theirs, rule("/"))) == 3


def test_a_mirror_is_derived_only_from_the_rule_that_serves_its_path():
    traffic = mirroring({"path": {"prefix": "/api/v1"}}, percentage=20)
    live = rules_under(traffic, rule("/"), rule("/api", timeouts={"request": "1s"}), rule("/ap"))
    mirror = {"backendRef": {"name": CANARY, "port": 80}, "percent": 20}
    assert [each for each in live if "name" in each] == [
        {
            "name": "shadow",
            "matches": [prefix("/api/v1")],
            "timeouts": {"request": "1s"},
            "backendRefs": backend_refs(),
            "filters": [{"type": "RequestMirror", "requestMirror": mirror}],
        }
    ]
    with pytest.raises(RouteError, match="matches no request"):
        rules_under(traffic, rule("/"), rule("/api", THEIRS))


def test_a_pattern_for_the_method_becomes_one_match_for_each():
    matches = rules_under(mirroring({"method": {"regex": "P(UT|OST)"}}), rule("/"))[0]["matches"]
    assert matches == [prefix("/", method="POST"), prefix("/", method="PUT")]


@pytest.mark.parametrize(
    ("path", "method"),
    [({"prefix": "/shop.Cart/"}, {}), ({"exact": "/shop.Cart/Add"}, {"method": "Add"})],
)
def test_a_grpc_mirror_matches_on_service_and_method(path, method):
    git = gateway_route({"backendRefs": backend_refs()}, kind="GRPCRoute")
    derived = routers.overlay(GRPC, git, mirroring({"path": path}))["spec"]["rules"][0]
    assert derived["matches"] == [{"method": {"type": "Exact", "service": "shop.Cart", **method}}]


REFUSED = {
    "seventeen rules": (HEADER_STEP, [rule(f"/{n}") for n in range(8)] + [rule("/x", THEIRS)], "17 rules"),
    "too many matches": (
        HEADER_STEP,
        [{"matches": [prefix(f"/{a}/{b}") for b in range(40)], "backendRefs": backend_refs()} for a in "ab"],
        "160 matches",
    ),
    "a mirror under a rewrite": (
        mirroring({"path": {"prefix": "/a/b"}}),
        [rule("/a", filters=[REWRITE])],
        "rewrites",
    ),
    "backends in separate rules": (
        Traffic(5),
        [rule("/a", [(STABLE, 1)]), rule("/b", [(CANARY, 1)])],
        "lists both",
    ),
}


@pytest.mark.parametrize(("traffic", "rules", "message"), REFUSED.values(), ids=list(REFUSED))
def test_what_would_fail_in_mid_canary_is_refused_up_front(traffic, rules, message):
    with pytest.raises(RouteError, match=message):
        routers.check(ROUTE, gateway_route(*rules), [traffic])


def test_a_managed_name_that_no_rule_may_have_is_refused():
    route = steering(gateway(httpRoute="edge") | {"managedRoutes": [{"name": "My_Route"}]})
    with pytest.raises(RouteError, match="'My_Route' cannot be the name"):
        routers.check(
            route,
            gateway_route(rule("/")),
            [Traffic(header_routes=(HeaderRoute("My_Route", TESTERS.match),))],
        )


def report(gateway="gateway", **condition):
    return {
        "parentRef": {"name": gateway},
        "conditions": [{"type": "Accepted", "status": "True", **condition}],
    }


PENDING = {
    "no controller reports": ([], ""),
    "accepted": ([report(observedGeneration=4)], ""),
    "an older generation": (
        [report(observedGeneration=3)],
        "Gateway ns/gateway has not yet accepted generation 4",
    ),
    "one of two lags": (
        [report(observedGeneration=4), report(observedGeneration=3)],
        "Gateway ns/gateway has not yet accepted generation 4",
    ),
    "rejected": (
        [report(observedGeneration=4, status="False", reason="UnsupportedValue")],
        "Gateway ns/gateway does not accept the route (UnsupportedValue)",
    ),
    "a former gateway's report": ([report("former", observedGeneration=1)], ""),
    "no generation is reported": ([report()], ""),
}


@pytest.mark.parametrize(("parents", "pending"), PENDING.values(), ids=list(PENDING))
def test_a_weight_is_pending_until_its_generation_is_accepted(parents, pending):
    live = gateway_route(rule("/")) | {"status": {"parents": parents}}
    live["metadata"]["generation"] = 4
    assert routers.read(ROUTE, live).pending == pending


def test_a_managed_name_that_is_dropped_while_in_use_says_what_to_do():
    sample = SAMPLES["HTTPRoute"]
    header = HeaderRoute("retired", ({"headerName": "x", "headerValue": {"exact": "1"}},))
    with pytest.raises(RouteError, match="Keep it listed until"):
        routers.overlay(sample.route(), sample.manifest(), Traffic(header_routes=(header,)))


def test_a_managed_rule_is_pending_while_the_gateway_drops_some_rule():
    status = {"status": {"parents": [report(type="PartiallyInvalid", reason="UnsupportedValue")]}}
    git = gateway_route(rule("/")) | status
    assert routers.read(ROUTE, git).pending == ""
    assert "UnsupportedValue" in routers.read(ROUTE, routers.overlay(ROUTE, git, HEADER_STEP)).pending
