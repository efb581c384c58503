"""Header and mirror steps that a mesh would reject, drop or never match."""

import pytest

import cede.routers as routers
from cede.config.errors import RouteError
from cede.config.traffic import HeaderRoute, MirrorRoute, Traffic
from tests.routers.test_istio import bound, lane, managing
from tests.support.router_samples import CANARY, MANAGED, SAMPLES, istio, virtual_service

ISTIO, HTTP, GRPC = "istio hosts", "HTTPRoute", "GRPCRoute"
CLAIM = "@request.auth.claims.tenantId"


def header(*names, **value):
    matches = tuple({"headerName": name, "headerValue": value} for name in names or ["x"])
    return Traffic(header_routes=(HeaderRoute("testers", matches),))


def mirror(**match):
    return Traffic(mirror_routes=(MirrorRoute("shadow", (match,)),))


REFUSED = [
    ((ISTIO, HTTP, GRPC), header(regex="^(?!bot).*"), "RE2"),
    ((ISTIO, HTTP), header(regex="*canary*"), "RE2"),
    ((ISTIO, HTTP), header(regex=r"(a)\1"), "RE2"),
    ((ISTIO, HTTP), header(regex="a{1001}"), "RE2"),
    ((ISTIO, HTTP), mirror(headers={"x": {"regex": "a++"}}), "RE2"),
    ((ISTIO, HTTP), header(prefix=""), "is empty"),
    ((ISTIO, HTTP), header(regex=""), "is empty"),
    ((ISTIO, HTTP), mirror(method={"prefix": ""}), "is empty"),
    ((ISTIO, HTTP), header(exact="a", prefix="b"), "exactly one"),
    ((ISTIO, HTTP), header(exact=True), "quotes"),
    ((ISTIO, HTTP), header(exact="yes\n"), "no request has"),
    ((ISTIO, HTTP), header("x canary", exact="1"), "header name"),
    ((ISTIO, HTTP), mirror(headers={"x:": {"exact": "1"}}), "header name"),
    ((ISTIO, HTTP), mirror(method={"exact": "get"}), "no request has"),
    ((ISTIO, HTTP), mirror(path={"prefix": "shop"}), "no request has"),
    ((ISTIO, HTTP), mirror(path={"exact": "/shop?a=1"}), "no request has"),
    ((ISTIO, HTTP), mirror(uri={"prefix": "/shop"}), "method, path and headers"),
    ((ISTIO, HTTP), mirror(headers=["x"]), "method, path and headers"),
    ((ISTIO,), header(regex="a" * 1025), "1024"),
    ((ISTIO,), header(regex=r"a\\\C+"), "Go"),
    ((ISTIO,), mirror(headers={"x": {"regex": r"\Qa\E\C"}}), "Go"),
    ((ISTIO,), header(regex="(?P<é>a)"), "Go"),
    ((ISTIO,), header(CLAIM, exact="1"), "gateway"),
    ((HTTP, GRPC), header(CLAIM, exact="1"), "header name"),
    ((HTTP,), header(":authority", exact="a"), "header name"),
    ((HTTP,), header("x" * 257, exact="1"), "header name"),
    ((HTTP,), header(exact=""), "header value"),
    ((HTTP,), header(exact="a" * 4097), "header value"),
    ((HTTP,), header(*"abcdefghijklmnopq", exact="1"), "17 headers"),
    ((HTTP,), mirror(path={"prefix": "/shop//a"}), "path"),
    ((HTTP,), mirror(path={"exact": "/shop/a%2Fb"}), "path"),
    ((HTTP,), mirror(path={"exact": "/shop/{id}"}), "path"),
    ((GRPC,), mirror(path={"prefix": "/my-service/"}), "gRPC service"),
    ((GRPC,), mirror(path={"exact": "/shop.Cart/Get.All"}), "gRPC method"),
]


@pytest.mark.parametrize(("samples", "traffic", "words"), REFUSED)
def test_a_step_that_the_mesh_would_reject_or_never_match_is_refused(samples, traffic, words):
    for name in samples:
        with pytest.raises(RouteError, match=words):
            routers.check(SAMPLES[name].route(), SAMPLES[name].manifest(), [traffic])


@pytest.mark.parametrize(
    ("step", "written"),
    [
        (header(CLAIM, exact="A"), {CLAIM: {"exact": "A"}}),
        (header("@request.auth.claims[a.B]", exact="A"), {"@request.auth.claims[a.B]": {"exact": "A"}}),
        (header(":authority", prefix="a"), {":authority": {"prefix": "a"}}),
        (header("X-Id", exact="", regex=r"\pL\z"), {"x-id": {"regex": r"\pL\z"}}),
        (header(regex=r"(?P<n>é)\\C\Q\C"), {"x": {"regex": r"(?P<n>é)\\C\Q\C"}}),
        (mirror(headers={"x": {}}), {"x": {"regex": ".*"}}),
    ],
)
def test_what_istio_accepts_is_written_as_it_reads_it(step, written):
    git = virtual_service(gateways=["public"], http=[lane("web")])
    assert routers.overlay(managing("web"), git, step)["spec"]["http"][0]["match"] == [{"headers": written}]


def test_a_routes_regex_is_read_as_re2_reads_it():
    git = virtual_service(http=[lane("web", match=[{"headers": {"x": {"regex": "[[:alpha:]]+"}}}])])
    live = routers.overlay(managing("web"), git, header(exact="yes"))
    assert live["spec"]["http"][0]["match"] == [{"headers": {"x": {"exact": "yes"}}}]


def derived(match, step):
    git = virtual_service(http=[lane("web", match=[match])])
    return routers.overlay(managing("web"), git, step)["spec"]["http"][0]["match"]


@pytest.mark.parametrize(
    ("excluded", "step"),
    [
        ({"exact": "yes"}, header(exact="yes")),
        ({"prefix": "y"}, header(prefix="ye")),
        ({"regex": "y.*"}, header(exact="yes")),
        ({"regex": "*"}, header(prefix="y")),
        ({}, mirror(headers={"x": {}})),
    ],
)
def test_a_step_on_what_its_route_excludes_is_refused(excluded, step):
    with pytest.raises(RouteError, match="matches no request"):
        derived({"withoutHeaders": {"X": excluded}}, step)


def test_a_step_that_its_route_excludes_in_part_keeps_the_exclusion():
    match = {"withoutHeaders": {"x": {"exact": "yes"}}}
    assert derived(match, header(prefix="y")) == [match | {"headers": {"x": {"prefix": "y"}}}]


@pytest.mark.parametrize(
    ("uri", "path", "written"),
    [
        ({"prefix": "/API/"}, {"prefix": "/api/Orders"}, {"prefix": "/API/Orders"}),
        ({"exact": "/API/a"}, {"prefix": "/api"}, {"exact": "/API/a"}),
    ],
)
def test_a_route_that_ignores_case_takes_a_steps_path_in_any_case(uri, path, written):
    blind = {"ignoreUriCase": True}
    assert derived({"uri": uri} | blind, mirror(path=path)) == [{"uri": written} | blind]


def test_a_path_taken_from_a_regex_keeps_its_case_as_the_regex_does():
    match = {"uri": {"regex": "/[a-z]+"}, "ignoreUriCase": True}
    assert derived(match, mirror(path={"exact": "/a"})) == [{"uri": {"exact": "/a"}}]


def in_delegate(root, step, **parent):
    outer = virtual_service(http=[{"name": "web", "delegate": {"name": "inner"}, **root}])
    inner = virtual_service(name="inner", hosts=[], http=[lane("own", **parent)])
    (route,) = bound(istio(routes=["web"]) | {"managedRoutes": MANAGED}, outer, inner)
    return routers.overlay(route, inner, step)["spec"]["http"][0]


API = {"uri": {"prefix": "/api/"}}
X = {"headers": {"x": {"exact": "1"}}}
GET = {"method": {"exact": "GET"}}
AUDIT = {"host": "audit"}


@pytest.mark.parametrize(
    ("root", "step", "matches"),
    [
        ([API], header(exact="1"), [X]),
        ([API], mirror(path={"prefix": "/"}), [API]),
        ([API | {"ignoreUriCase": True}], header(exact="1"), [X | {"ignoreUriCase": True}]),
        ([{"sourceNamespace": "a"}], header(exact="1"), [X | {"sourceNamespace": "a"}]),
        ([X], header(regex="[0-9]"), [X]),
        ([{"headers": {"x": {}}}], mirror(headers={"x": {}}, **GET), [GET]),
        ([{"uri": {"regex": "/a.*"}}], mirror(path={"regex": "/a.*"}, **GET), [GET]),
        ([API, {"uri": {"prefix": "/docs"}}], mirror(path={"prefix": "/a"}), [API]),
    ],
)
def test_a_step_in_a_delegate_stays_within_its_root(root, step, matches):
    assert in_delegate({"match": root}, step)["match"] == matches


@pytest.mark.parametrize(
    ("root", "parent", "step", "words"),
    [
        ({"match": [API], "rewrite": {"uri": "/"}}, {}, mirror(path={"prefix": "/api/orders"}), "rewrites"),
        ({"match": [API]}, {}, mirror(path={"prefix": "/docs"}), "matches no request"),
        ({"match": [{"uri": {"regex": "/a.*"}}]}, {}, mirror(path={"exact": "/ab"}), "root"),
        ({"match": [{"uri": {"prefix": "/"}}]}, {}, mirror(path={"regex": "/a.*"}), "root"),
        ({"match": [{"headers": {"x": {}}}]}, {}, header(exact="1"), "root"),
        ({"match": [{"headers": {"x": {"exact": ""}}}]}, {}, header(exact=""), "root"),
        ({"match": [{"uri": {"prefix": ""}}]}, {}, mirror(path={"prefix": "/a"}), "root"),
        ({"match": [{"withoutHeaders": {"x": {}}}]}, {}, header(exact="1"), "matches no request"),
        ({"mirror": AUDIT}, {"mirror": {"host": "own"}}, mirror(**GET), "root"),
    ],
)
def test_a_step_that_cannot_be_combined_with_the_root_is_refused(root, parent, step, words):
    with pytest.raises(RouteError, match=words):
        in_delegate(root, step, **parent)


def test_a_mirror_step_takes_the_field_that_leaves_the_roots_mirror_inherited():
    beside_one = in_delegate({"mirror": AUDIT}, mirror(**GET))
    assert ("mirror" in beside_one, beside_one["mirrors"][0]["destination"]) == (False, {"host": CANARY})
    beside_list = in_delegate({"mirrors": [{"destination": AUDIT}]}, mirror(**GET))
    assert ("mirrors" in beside_list, beside_list["mirror"]) == (False, {"host": CANARY})


def test_a_delegate_that_is_named_without_its_root_takes_no_mirror_and_warns_of_header_steps():
    git = virtual_service(hosts=[], http=[lane("web")])
    (warning,) = routers.check(managing("web"), git, [header(exact="1")])
    assert "root" in warning
    with pytest.raises(RouteError, match="root"):
        routers.check(managing("web"), git, [mirror(**GET)])
