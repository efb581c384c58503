"""cede's preflight against istiod's validating webhook, both ways."""

import random
import string
from contextlib import suppress

import pytest

import cede.routers as routers
from cede.config.errors import RouteError
from cede.config.traffic import Traffic
from tests.peers.istio.control_plane import objection
from tests.routers.test_istio import lane
from tests.routers.test_steps import CLAIM, header, mirror
from tests.support.rollouts import host_level, pause
from tests.support.router_samples import MANAGED, SAMPLES, SHADOW, TESTERS, istio, steering, virtual_service

ROUTE = steering(istio(routes=["web"]) | {"managedRoutes": MANAGED}, "default")

BOTH_ACCEPT = [
    header(exact="yes"),
    header(exact=""),
    header(exact="ünï"),
    header("X-Canary", "x-other", prefix="v"),
    header("x_!#$%&'*+.^`|~", exact="1"),
    *(header(name, exact="a") for name in (":authority", ":method", ":scheme", ":path")),
    *(header(regex=each) for each in (".*", r"\pL\z", "(?i)a|b", "(?P<n>a)", "(?<n>a)", r"\Q\C\E", r"\\C")),
    header(regex="a" * 1024),
    header(regex="a{1000}"),
    mirror(),
    mirror(path={"prefix": ""}),
    mirror(path={"regex": "/a.*"}, method={"prefix": "P"}, headers={"x": {}}),
]
BOTH_REFUSE = [
    *(header(regex=each) for each in ("^(?!bot).*", "*canary*", "*", r"(a)\1", "a{1001}", "a++", "", "(")),
    *(header(regex=each) for each in (r"\C", r"a\\\C+", r"\Qa\E\C", "(?P<é>a)")),
    header(regex="a" * 1025),
    header(regex="é" * 513),
    header(prefix=""),
    *(
        header(name, exact="1")
        for name in ("x canary", "x:", "é", ":nonsense", "@request.auth.claims", CLAIM)
    ),
    mirror(method={"prefix": ""}),
    mirror(method={"regex": "("}),
    mirror(path={"regex": ""}),
    mirror(path={"regex": r"/\C"}),
    mirror(headers={"x": {"prefix": ""}}),
    mirror(headers={CLAIM: {"exact": "1"}}),
]
NO_REQUEST_MATCHES = [
    header(exact="yes\n"),
    mirror(method={"exact": "get"}),
    mirror(path={"prefix": "shop"}),
    mirror(path={"exact": "/shop?a=1"}),
]

REGEX_PIECES = r"""
    a é . * + ? | ^ $ ( ) (?: (?i) (?U) (?-s: (?P<n> (?<1> (?P<é> [ ] [^ - {2} {,3} {9,}
    [[:word:]] [[:^alpha:]] \p{Greek} \p{^L} \p{Any} \pN \x{10FFFF} \x{D800} \xff \Q \E
"""


def as_written(step):
    """The step's match in a VirtualService, with nothing checked or changed."""
    matches = [{"headers": {x["headerName"]: x["headerValue"]}} for r in step.header_routes for x in r.match]
    for each in step.mirror_routes:
        matches += [{"uri" if k == "path" else k: v for k, v in x.items()} for x in each.match]
    return [lane("step", match=matches), lane("web")]


def verdicts(cluster, step, **spec):
    """Whether cede takes the step, and whether istiod takes what cede writes, or else the step as written."""
    git = virtual_service("default", http=[lane("web")], **spec)
    try:
        routers.check(ROUTE, git, [step])
    except RouteError:
        return False, not objection(cluster, virtual_service("default", http=as_written(step), **spec))
    return True, not objection(cluster, routers.overlay(ROUTE, git, step))


@pytest.mark.parametrize(
    ("steps", "expected"),
    [(BOTH_ACCEPT, (True, True)), (BOTH_REFUSE, (False, False)), (NO_REQUEST_MATCHES, (False, True))],
    ids=["both accept", "both refuse", "cede alone refuses what no request matches"],
)
def test_the_preflight_and_the_webhook_agree(cluster, steps, expected):
    assert [(step, found) for step in steps if (found := verdicts(cluster, step)) != expected] == []


@pytest.mark.parametrize(("gateways", "taken"), [(["public"], True), (["public", "mesh"], False)])
@pytest.mark.parametrize("claim", [CLAIM, "@request.auth.claims[a.B]"])
def test_they_agree_on_where_a_claim_may_be_matched(cluster, claim, gateways, taken):
    assert verdicts(cluster, header(claim, exact="A"), gateways=gateways) == (taken, taken)


def test_they_agree_on_each_character_of_a_header_name(cluster):
    found = {each: verdicts(cluster, header(f"x{each}", exact="1")) for each in string.punctuation + " 0é"}
    # istiod also lets a comma through, which HTTP forbids in a name.
    assert {each: pair for each, pair in found.items() if pair[0] != pair[1]} == {",": (False, True)}


def test_no_regex_that_cede_takes_is_rejected(cluster):
    """The proxies run RE2, but istiod checks with Go's package, which differs in its corners."""
    pieces = [f"\\{each}" for each in string.ascii_letters + "018_<- é"]
    pieces += REGEX_PIECES.split()
    chance = random.Random(1)
    regexes = pieces + ["".join(chance.choices(pieces, k=chance.randint(2, 5))) for _ in range(20_000)]
    git, taken = virtual_service("default", http=[lane("web")]), []
    for regex in dict.fromkeys(regexes):
        with suppress(RouteError):
            taken += routers.overlay(ROUTE, git, header(regex=regex))["spec"]["http"][0]["match"]
    assert len(taken) > 2000
    batches = ([lane("web", match=taken[at : at + 500])] for at in range(0, len(taken), 500))
    assert [found for x in batches if (found := objection(cluster, virtual_service("default", http=x)))] == []


@pytest.mark.parametrize("name", [name for name in SAMPLES if name.startswith("istio")])
def test_every_weight_is_accepted_in_every_kind_of_route(cluster, name):
    sample = SAMPLES[name]
    steps = ((TESTERS,), (SHADOW,)) if sample.steps else ()
    for traffic in (Traffic(weight, 100, *steps) for weight in (0, 1, 50, 99, 100)):
        written = routers.overlay(sample.route("default"), sample.manifest(namespace="default"), traffic)
        assert objection(cluster, written) is None


@pytest.mark.parametrize("fault", ["in a step", "in the route"])
def test_what_istiod_would_reject_fails_the_sync_before_any_pod_starts(app, fault):
    bad = {"regex": r"\C"}
    step = {"setHeaderRoute": {"name": "testers", "match": [{"headerName": "x", "headerValue": bad}]}}
    workload, route, *services = host_level(*[step] * (fault == "in a step"), pause(), managed=["testers"])
    if fault == "in the route":
        route["spec"]["http"][0]["match"] = [{"uri": bad}]
    app.commit(workload, route, *services)
    outcome = app.run("sync", "--wait", "--timeout", "30s")
    assert outcome.exit_code != 0
    assert r"\C" in outcome.output
    assert app.cluster.list("apps", "ReplicaSet", app.namespace).items == []
