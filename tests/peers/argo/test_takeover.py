"""Argo Rollouts stops and cede drives; then the reverse. No pod restarts, and no traffic moves."""

from functools import partial

import pytest

from cede.config.manifest import dig, labels
from cede.config.names import CONTROLLER_MANAGER, FINALIZER
from cede.diffing.normalising import covers
from tests.agent.rollout.beside.shop import with_third
from tests.peers.argo.history import changes
from tests.peers.argo.rig import Crowd, argo_rollouts
from tests.peers.argo.samples import (
    ANALYSIS,
    HEADER,
    MIRROR,
    STEPS,
    blue_green,
    by_gateway,
    by_host,
    by_subset,
    verdict,
    without_router,
)
from tests.support.apps import managers
from tests.support.argo import MANAGER
from tests.support.rollouts import pause, weight

pytestmark = pytest.mark.timeout(1800)

ANALYSED = weight(20), {"analysis": ANALYSIS}, weight(60), pause()
MANAGED = weight(20), HEADER, MIRROR, pause(), weight(60), pause()


def at_rest(shop):
    shop.ask("promote-full")
    shop.rests("app:2")


def paused(shop):
    """Where every scenario stands, but those with an analysis."""


def aborted(shop):
    shop.ask("abort")
    shop.rests("app:2", "Degraded", serving="app:1")


CASES = {  # Its manifests, and how it gets from its first pause to where the controllers change.
    "rest": (by_subset, at_rest),
    "pause": (by_host, paused),
    "pause-pods": (without_router, paused),
    "pause-gateway": (lambda: by_gateway(weight(20), HEADER, *STEPS[1:]), paused),
    "preview": (blue_green, paused),
    "third": (lambda: with_third(by_subset()), paused),
    "third-gateway": (lambda: with_third(by_gateway()), paused),
    "managed": (lambda: by_host(*MANAGED), paused),
    "abort": (by_host, aborted),
    "abort-managed": (lambda: by_host(*MANAGED), aborted),
    "abort-gateway": (lambda: by_gateway(weight(20), HEADER, *STEPS[1:]), aborted),
    "abort-preview": (blue_green, aborted),
}
FINISHED = {  # Its manifests, and its weights at the step that cede takes.
    "finish-managed": (lambda: by_host(*MANAGED), (40, 60)),
    "finish-third": (lambda: with_third(by_subset()), (32, 48, 20)),
    "finish-gateway": (lambda: with_third(by_gateway(weight(20), HEADER, *STEPS[1:])), (32, 48, 20)),
}
ANALYSES = {  # Its manifests, and whether the analysis is inconclusive or goes on and on.
    "measuring": (lambda: by_host(*ANALYSED), False),
    "measuring-preview": (lambda: blue_green(prePromotionAnalysis=ANALYSIS), False),
    "inconclusive": (lambda: by_host(*ANALYSED), True),
    "inconclusive-background": (lambda: by_host(analysis=ANALYSIS | {"startingStep": 1}), True),
    "inconclusive-preview": (lambda: blue_green(prePromotionAnalysis=ANALYSIS), True),
}


def writes_status(shop, manager):
    entries = shop.live("Rollout")["metadata"]["managedFields"]
    return any(x["manager"] == manager and x.get("subresource") == "status" for x in entries)


def there_and_back(shop, while_cede_drives=lambda: None):
    """Each controller also has to take in an edit of the spec, so that it has surely had its say."""

    def has_its_say(number):
        shop.edit(lambda rollout: rollout["spec"].update(revisionHistoryLimit=number))
        shop.until(lambda: shop.live("Rollout")["spec"].get("revisionHistoryLimit") == number, "the edit")
        shop.mark()
        shop.reaches(before.phase, "app:2")

    yield
    start, pods, before = shop.mark(), shop.pods(), shop.now()
    yield
    shop.until(lambda: writes_status(shop, CONTROLLER_MANAGER), "cede to drive")
    has_its_say(5)
    while_cede_drives()
    yield
    shop.until(lambda: FINALIZER not in dig(shop.live("Rollout"), "metadata", "finalizers", default=()), "go")
    has_its_say(6)
    assert writes_status(shop, MANAGER)
    yield
    after = shop.since(start)
    # cede takes the preview Service of an aborted revision, which has no pods, back to the stable one.
    moved = before._replace(pins=before.pins | {"preview": "app:1"})
    returned = [moved.traffic] if before.phase == "Degraded" and "preview" in before.pins else []
    assert changes(each.traffic for each in after)[:2] == [before.traffic, *returned]
    assert not [x for x in shop.agent.log if x.get("app") == shop.app.name and "undoing" in x["message"]]
    assert changes(each.sizes for each in after) == [before.sizes]
    assert shop.pods() == pods
    if before.step is not None:
        assert changes(each.step for each in after) == [before.step]
    assert changes(each.phase for each in after) == [before.phase]


def begin(shop, *manifests):
    shop.commit(*manifests)
    yield
    shop.rests("app:1")
    shop.release("app:2")


def change_hands(manifests, prepare, shop):
    yield from begin(shop, *manifests())
    shop.reaches("Paused", "app:2")
    prepare(shop)
    yield from there_and_back(shop)
    if prepare is not at_rest:
        shop.ask("promote-full")
    shop.rests("app:2")


def change_hands_in_an_analysis(manifests, inconclusive, shop):
    shop.verdict = "unsure" if inconclusive else "good"
    yield from begin(shop, *manifests(), verdict(shop, interval="1s", count=1 if inconclusive else 1000))
    shop.until(lambda: shop.measurements, "a measurement")
    if inconclusive:
        shop.until(lambda: "InconclusiveAnalysisRun" in str(shop.status("app:2")), "the pause")
        yield from there_and_back(shop)
        assert shop.measurements == 1
        return

    def goes_on_measuring():
        taken = shop.measurements
        shop.until(lambda: shop.measurements > taken + 1, "further measurements")

    yield from there_and_back(shop, goes_on_measuring)
    shop.verdict = "bad"
    shop.rests("app:2", "Degraded", serving="app:1")


def finish_under_cede(manifests, at_the_next_step, shop):
    yield from begin(shop, *manifests())
    shop.reaches("Paused", "app:2")
    yield
    before = shop.now()
    yield
    shop.until(lambda: writes_status(shop, CONTROLLER_MANAGER), "cede to drive")
    shop.ask("promote")
    shop.reaches("Paused", "app:2", before.step + 2, weights=(at_the_next_step,))
    assert shop.now().managed.get("beta") == before.managed.get("beta")
    if mirror := shop.now().managed.get("shadow"):
        assert tuple(each["weight"] for each in mirror["route"]) == at_the_next_step
    shop.ask("promote")
    shop.rests("app:2")
    route = shop.in_git("VirtualService", "HTTPRoute")
    shop.until(lambda: managers(shop.live(route["kind"])) == {"cede"}, "cede to be the only manager")
    assert covers(shop.live(route["kind"]), route) and not labels(shop.live(route["kind"]))


@pytest.fixture(scope="module")
def crowd(sandbox, tmp_path_factory):
    scenarios = {name: partial(change_hands, *case) for name, case in CASES.items()}
    scenarios |= {name: partial(change_hands_in_an_analysis, *case) for name, case in ANALYSES.items()}
    scenarios |= {name: partial(finish_under_cede, *case) for name, case in FINISHED.items()}
    with Crowd(sandbox, tmp_path_factory.mktemp("takeover"), scenarios) as crowd:
        crowd.advance()
        with argo_rollouts(sandbox), crowd.agent():
            crowd.advance()
        crowd.advance()
        with crowd.agent("--rollouts", "drive"):
            crowd.advance()
        with crowd.agent("--rollouts", "follow"), argo_rollouts(sandbox):
            crowd.advance()
            crowd.advance()
        yield crowd


@pytest.mark.parametrize("name", CASES | ANALYSES)
def test_changing_hands_restarts_no_pod_and_moves_no_traffic(crowd, name):
    assert drivers(crowd[name]) == [False, True, False]


@pytest.mark.parametrize("name", FINISHED)
def test_cede_finishes_what_it_took_over_and_leaves_the_route_as_git_has_it(crowd, name):
    assert drivers(crowd[name])[:2] == [False, True]


def drivers(shop):
    """Whether cede drove, through the Rollout's history."""
    rollouts = [each.body for each in shop.versions() if each.key.kind == "Rollout"]
    return changes(FINALIZER in each["metadata"].get("finalizers", ()) for each in rollouts)
