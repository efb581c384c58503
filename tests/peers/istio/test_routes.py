"""The routes that istiod computes from what cede writes, judged by what they would do with requests."""

import itertools
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

import cede.routers as routers
from cede.config.errors import RouteError
from cede.config.manifest import ObjectKey
from cede.config.traffic import Traffic
from tests.peers.istio.sidecar import Fate, Request, fate, routes_by_host
from tests.routers.apps import HEADER_STEP, MIRROR_STEP
from tests.routers.test_istio import lane
from tests.routers.test_steps import header, mirror
from tests.support.rollouts import host_level, manifest, pause, service, subset_level, weight, with_image
from tests.support.router_samples import CANARY, MANAGED, STABLE, istio, routes_of, virtual_service
from tests.support.waiting import wait_for


@pytest.mark.parametrize("delegated", [False, True], ids=["direct", "delegate"])
@pytest.mark.parametrize(
    ("level", "stable", "canary"),
    [(host_level, "web-stable", "web-canary"), (subset_level, "web/stable", "web/canary")],
    ids=["hosts", "subsets"],
)
def test_each_step_of_a_canary_reaches_the_sidecars(level, stable, canary, delegated, app, promises):
    steps = (weight(25), pause(), HEADER_STEP, MIRROR_STEP, weight(50), pause())
    workload, route, *others = level(*steps, managed=["testers", "shadow"], replicas=1)
    others += [service("web")] * (level is host_level)
    [primary] = route["spec"]["http"]
    primary |= {"match": [{"uri": {"prefix": "/api/"}}], "rewrite": {"uri": "/v2/"}}
    if delegated:
        inner = {"http": [{"name": "own", "route": primary.pop("route")}]}
        others.append(manifest(route["apiVersion"], "VirtualService", "inner", inner))
        primary["delegate"] = {"name": "inner"}
    tester = (("x-canary", "yes"),)
    requests = [Request("/api/a"), Request("/api/a", headers=tester), Request("/api/a", "POST")]

    def expect(user, testers=None, mirrors=None):
        wanted = [
            Fate(user, "/v2/a", {}),
            Fate(testers or user, "/v2/a", {}),
            Fate(user, "/v2/a", mirrors or {}),
        ]

        def served():
            routes = routes_by_host(app.namespace).get(f"web.{app.namespace}.svc.cluster.local", [])
            outside = fate(routes, Request("/docs", "POST", tester))
            return outside is None and [fate(routes, each) for each in requests] == wanted

        wait_for(served, wanted)

    app.deploy(workload, route, *others, flags=["--wait"])
    expect({stable: 100})
    app.deploy(with_image(workload, "app:2"), flags=["--wait"])
    expect({stable: 75, canary: 25})
    app.rollout("promote")
    expect({stable: 50, canary: 50}, {canary: 100}, {canary: 40})
    app.rollout("abort" if delegated else "promote")
    expect({stable: 100})


def uri(kind, value, **more):
    return {"uri": {kind: value}, **more}


def on_x(condition, field="headers"):
    return {field: {"x": condition}}


API = uri("prefix", "/api/")
SCOPES = [
    {},
    {"match": [API]},
    {"match": [API], "rewrite": {"uri": "/v2/"}, "timeout": "7s"},
    {"match": [API, uri("prefix", "/docs")]},
    {"match": [uri("prefix", "/API/", ignoreUriCase=True)]},
    {"match": [uri("exact", "/api/orders")], "rewrite": {"uri": "/v2"}},
    {"match": [uri("regex", "/api/[a-z]+")]},
    {"match": [uri("regex", "/api/[a-z]+", ignoreUriCase=True)]},
    {"match": [uri("prefix", "")]},
    {"match": [{"method": {"exact": "GET"}}]},
    {"match": [on_x({"prefix": "y"})]},
    {"match": [on_x({})]},
    {"match": [on_x({"exact": "yes"}, "withoutHeaders")]},
    {"match": [on_x({}, "withoutHeaders")]},
    {"mirror": {"host": "audit"}, "mirrorPercentage": {"value": 5}},
    {"mirrors": [{"destination": {"host": "audit"}}]},
]
# A root route, if there is one, and the weighted route.
SHAPES = [
    *((None, scope) for scope in SCOPES),
    *((scope, {}) for scope in SCOPES),
    (SCOPES[2], {"match": [uri("prefix", "/api/orders")]}),
    (SCOPES[2], {"rewrite": {"authority": "inner"}}),
    (SCOPES[3], {"match": [uri("exact", "/api/orders"), uri("prefix", "/docs/")]}),
    (SCOPES[-2], SCOPES[-1] | {"mirrors": [{"destination": {"host": "own"}}]}),
    (SCOPES[-1], {"mirror": {"host": "own"}}),
]
STEPS = [
    header(exact="yes"),
    header(regex="y.*"),
    header("x", "y", prefix="y"),
    mirror(),
    mirror(method={"exact": "POST"}),
    mirror(path={"prefix": "/"}),
    mirror(path={"prefix": "/api/orders"}),
    mirror(path={"exact": "/api/orders"}, headers={"x": {}}),
    mirror(path={"regex": "/api/[a-z]+"}),
]
REQUESTS = [
    Request(*each)
    for each in itertools.product(
        ["/", "/api/", "/api/orders", "/api/orders/1", "/API/ORDERS", "/api/users", "/docs/a"],
        ["GET", "POST"],
        [(), (("x", "yes"),), (("x", "yo"),), (("x", "no"),), (("y", "yes"),)],
    )
]


def holds(condition, text):
    [(kind, value)] = (condition or {"regex": ".*"}).items()
    pattern = {"exact": re.escape(value), "prefix": f"{re.escape(value)}.*", "regex": value}[kind]
    return text is not None and re.fullmatch(pattern, text) is not None


def asks_for(step, request):
    headers = dict(request.headers)
    if step.header_routes:
        return any(holds(x["headerValue"], headers.get(x["headerName"])) for x in step.header_routes[0].match)
    [match] = step.mirror_routes[0].match
    on_headers = all(holds(value, headers.get(name)) for name, value in match.get("headers", {}).items())
    return (
        on_headers and holds(match.get("path"), request.path) and holds(match.get("method"), request.method)
    )


def allowed(step, request, before):
    """What may become of a request, given what became of it at the same weights without the step."""
    if STABLE not in before.weights:
        return [before]
    if step.header_routes:
        changed = before._replace(weights={CANARY: 100})
    else:
        changed = before._replace(mirrors=before.mirrors | {CANARY: 100})
    if asks_for(step, request):
        return [changed]
    # Where a route ignores case, its steps may too.
    return [before, changed] if asks_for(step, request._replace(path=request.path.lower())) else [before]


def written(namespace, name, root, own, step):
    """The VirtualServices of the host NAME.test at 30%, or why cede refuses the step."""
    rest = lane("rest", [("other", None)])
    first = lane("web", **own) if root is None else {"name": "web", "delegate": {"name": f"{name}-d"}, **root}
    objects = [virtual_service(namespace, name, hosts=[f"{name}.test"], http=[first, rest])]
    if root is not None:
        objects.append(virtual_service(namespace, f"{name}-d", hosts=[], http=[lane("own", **own)]))
    routes = routes_of(istio(name=name, routes=["web"]) | {"managedRoutes": MANAGED}, namespace)
    [route] = (
        x for x in routers.bind(routes, {ObjectKey.of(x): x for x in objects}.get) if x.role == "split"
    )
    try:
        steered = routers.overlay(
            route, objects[-1], Traffic(30, 100, step.header_routes, step.mirror_routes)
        )
    except RouteError as refusal:
        return refusal
    return [steered, *objects[:-1]]


@pytest.mark.timeout(900)
def test_a_step_changes_the_fate_of_just_the_requests_that_it_asks_for(cluster, namespace):
    outcomes = {
        (shape, step): written(namespace, f"c{shape}-{step}", root, own, traffic)
        for shape, (root, own) in enumerate(SHAPES)
        for step, traffic in [*enumerate(STEPS), ("none", Traffic())]
    }
    cases = {case: objects for case, objects in outcomes.items() if isinstance(objects, list)}
    print(f"{len(cases) - len(SHAPES)} of {len(SHAPES) * len(STEPS)} steps were taken")
    assert len(cases) > 200
    objects = [each for case in cases.values() for each in case]
    with ThreadPoolExecutor(8) as pool:  # Close together, so that istiod computes few times.
        list(pool.map(cluster.create, objects[:-1]))
    cluster.create(objects[-1])
    last = objects[-1]["spec"]["hosts"][0]
    hosts = wait_for(lambda: last in (found := routes_by_host(namespace)) and found, "the routes", 180)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(cluster.delete, map(ObjectKey.of, objects)))

    faults = []
    for (shape, step), outcome in outcomes.items():
        without = hosts[f"c{shape}-none.test"]
        if isinstance(outcome, RouteError):
            served = [each for each in REQUESTS if STABLE in fate(without, each).weights]
            if "matches no request" in str(outcome) and any(asks_for(STEPS[step], each) for each in served):
                faults.append(f"{SHAPES[shape]} with {STEPS[step]}: refused, though it matches requests")
            continue
        routes = hosts[f"c{shape}-{step}.test"]
        fates = [(each, fate(without, each), fate(routes, each)) for each in REQUESTS]
        if step == "none":
            assert {STABLE: 70, CANARY: 30} in [before.weights for _, before, _ in fates], SHAPES[shape]
        elif wrong := [each for each in fates if each[2] not in allowed(STEPS[step], *each[:2])]:
            faults.append(f"{SHAPES[shape]} with {STEPS[step]}: {wrong[0]}")
        elif all(before == after for _, before, after in fates):
            faults.append(f"{SHAPES[shape]} with {STEPS[step]}: taken, but it changes nothing")
    assert not faults, "\n".join(faults)
