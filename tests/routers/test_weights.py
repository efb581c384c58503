import pytest

import cede.routers as routers
from cede.config.errors import RouteError
from cede.config.traffic import Traffic
from tests.support.router_samples import BORROWING, CANARY, SAMPLES, STABLE, weights

SPLITS = {  # Git's stable, canary and third weights; the step; the result
    "a third backend keeps its number": ((100, 0, 20), 50, (50, 50, 20)),
    "and its share": ((80, 0, 20), 50, (40, 40, 20)),
    "even at full weight": ((80, 0, 20), 100, (0, 80, 20)),
    "a pair alone is scaled to a hundred": ((1, 0), 25, (75, 25)),
    "a small step never rounds to nothing": ((40, 0, 60), 1, (39, 1, 60)),
    "nor does a large one starve stable": ((40, 0, 60), 99, (1, 39, 60)),
    "a canary weight in Git rests at zero": ((50, 50), 0, (100, 0)),
    "and goes to stable, not to others": ((40, 40, 20), 0, (80, 0, 20)),
    "at rest Git's own scale is kept": ((1, 0), 0, (1, 0)),
}


def manifest(sample, listed):
    return sample.manifest(list(zip((STABLE, CANARY, "legacy"), listed, strict=False)))


@pytest.mark.parametrize(("git", "step", "expected"), SPLITS.values(), ids=list(SPLITS))
def test_stable_and_canary_share_what_they_hold_in_git(git, step, expected):
    for sample in BORROWING.values():
        route = sample.route()
        assert weights(route, routers.overlay(route, manifest(sample, git), Traffic(step))) == expected


@pytest.mark.parametrize(
    ("git", "step", "message"),
    [
        ((4, 0, 1), 10, "would send 25%\n.*multiply every weight of this route by 25"),
        ((9, 0), 101, "not between"),
    ],
)
def test_a_step_that_cannot_be_met_is_refused_with_the_remedy(git, step, message):
    sample = SAMPLES["traefik"]
    with pytest.raises(RouteError, match=message):
        routers.check(sample.route(), manifest(sample, git), [Traffic(step)])
