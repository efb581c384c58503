import pytest

import cede.routers as routers
from cede.config.errors import RouteError, UnsupportedError
from cede.config.traffic import Traffic
from tests.support.router_samples import (
    CANARY,
    OPENSHIFT,
    SAMPLES,
    STABLE,
    TESTERS,
    openshift_route,
    steering,
    weights,
)

ROUTE = SAMPLES["openshift"].route()


def test_the_canary_goes_to_zero_and_stays_listed_beside_a_third_backend():
    git = openshift_route(backends=[(STABLE, 100), (CANARY, 50), ("legacy", 30)])
    assert routers.overlay(ROUTE, git, Traffic()) == openshift_route(
        "ns", [(STABLE, 150), (CANARY, 0), ("legacy", 30)]
    )
    assert weights(ROUTE, routers.overlay(ROUTE, git, Traffic(30))) == (105, 45, 30)


def test_omitted_weights_are_a_hundred_each():
    git = openshift_route(backends=[(STABLE, None), (CANARY, None)])
    assert weights(ROUTE, git) == (100, 100)
    assert weights(ROUTE, routers.overlay(ROUTE, git, Traffic())) == (100, 0)


@pytest.mark.parametrize("others", [[], [("legacy", 20)]])
def test_a_canary_that_git_leaves_out_is_listed_only_while_it_has_weight(others):
    git = openshift_route(backends=[(STABLE, 100), *others])
    live = routers.overlay(ROUTE, git, Traffic(30))
    assert live == openshift_route(backends=[(STABLE, 70), *others, (CANARY, 30)])
    assert routers.overlay(ROUTE, git, Traffic()) == git
    assert routers.restore(ROUTE, live, routers.borrowed(ROUTE, git)) == git
    assert routers.restore(ROUTE, git, routers.borrowed(ROUTE, live)) == live


def test_a_finer_scale_than_the_route_allows_is_rounded():
    assert weights(ROUTE, routers.overlay(ROUTE, openshift_route(), Traffic(250, 1000))) == (192, 64)


@pytest.mark.parametrize(
    ("backends", "message"),
    [
        ([(STABLE, 200), (CANARY, 100), ("legacy", 1)], "no weight may exceed 256"),
        ([(STABLE, 100), ("a", 1), ("b", 1), ("c", 1)], "more than 3 alternate"),
    ],
)
def test_the_routes_limits_are_checked_up_front(backends, message):
    with pytest.raises(RouteError, match=message):
        routers.check(ROUTE, openshift_route(backends=backends), [Traffic(10)])


def test_a_header_step_is_refused():
    with pytest.raises(UnsupportedError, match="does not support setHeaderRoute"):
        routers.check(ROUTE, openshift_route(), [Traffic(header_routes=(TESTERS,))])


@pytest.mark.parametrize("settings", [{"routes": ["web/edge"]}, {"routes": ["edge"], "namespace": "web"}])
def test_a_route_may_be_in_another_namespace(settings):
    assert steering({"plugins": {OPENSHIFT: settings}}).key[2:] == ("web", "edge")
