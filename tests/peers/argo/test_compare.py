"""The same Rollouts under Argo Rollouts and under cede, side by side."""

import base64
from functools import partial

import pytest

from cede.config.manifest import ObjectKey, dig
from tests.agent.rollout.test_corpus import RUN, load
from tests.peers.argo.history import changes
from tests.peers.argo.rig import Crowd, argo_rollouts
from tests.peers.argo.samples import (
    ANALYSIS,
    blue_green,
    by_gateway,
    by_host,
    by_subset,
    for_cede,
    verdict,
    without_router,
)
from tests.support.rollouts import image_of, pause, weight

pytestmark = pytest.mark.timeout(1800)

DRIVERS = "argo", "cede"


def promote_to_the_end(shop, image):
    def standing():
        status = shop.status(image)
        return status if status.get("phase") == "Healthy" or status.get("pauseConditions") else None

    for _ in range(20):
        if shop.until(standing, f"{image} to pause or finish")["phase"] == "Healthy":
            break
        shop.stops.append(shop.now())
        shop.ask("promote")
        shop.mark()
    shop.rests(image)


def promote(shop):
    promote_to_the_end(shop, "app:2")


def abort_and_retry(shop):
    shop.reaches("Paused", "app:2")
    shop.ask("abort")
    shop.rests("app:2", "Degraded", serving="app:1")
    shop.stops.append(shop.now())
    shop.ask("retry")
    promote(shop)


def scale(shop):
    shop.reaches("Paused", "app:2")
    for replicas, sizes in ((6, {"app:1": 6, "app:2": 2}), (1, {"app:1": 1, "app:2": 1})):
        shop.edit(lambda rollout, replicas=replicas: rollout["spec"].update(replicas=replicas))
        shop.reaches("Paused", "app:2", sizes=sizes)
    promote(shop)


def new_revision(shop):
    shop.reaches("Paused", "app:2")
    shop.release("app:3")
    shop.reaches("Paused", "app:3")
    shop.until(lambda: "app:2" not in shop.now().sizes, "the dropped revision to go")
    promote_to_the_end(shop, "app:3")


def revert(shop):
    shop.reaches("Paused", "app:2")
    shop.release("app:1")
    shop.rests("app:1")


def fail(shop):
    shop.rests("app:2", "Degraded", serving="app:1")


def failing(shop):
    shop.verdict = "bad"
    return [*by_host(weight(20), {"analysis": ANALYSIS}, weight(60)), verdict(shop)]


def example(shared, file, shop):
    """With pauses that wait for the test, short delays, and the test's own server to ask."""
    manifests = load(shared, file, *RUN[file])
    for each in manifests:
        if each["kind"] == "Secret":
            each["data"] = dict.fromkeys(each["data"], base64.b64encode(shop.metric_url.encode()).decode())
        for strategy in (
            dig(each, "spec", "strategy", default={}).values() if each["kind"] == "Rollout" else ()
        ):
            if "trafficRouting" in strategy or "activeService" in strategy:
                strategy["scaleDownDelaySeconds"] = 1
            for step in strategy.get("steps", ()):
                step.get("pause", {}).pop("duration", None)
        if each["kind"] == "ClusterAnalysisTemplate":
            shop.cluster.apply(each, "platform")
    return [each for each in manifests if ObjectKey.of(each).kind != "ClusterAnalysisTemplate"]


STORIES = {
    "promote": (lambda _: by_host(), promote),
    "promote-gateway": (lambda _: by_gateway(), promote),
    "dynamic": (lambda _: by_host(dynamicStableScale=True, scaleDownDelaySeconds=None), promote),
    "abort": (lambda _: by_subset(), abort_and_retry),
    "abort-pods": (lambda _: without_router(), abort_and_retry),
    "abort-preview": (lambda _: blue_green(), abort_and_retry),
    "analysis": (failing, fail),
    "scale": (lambda _: by_host(), scale),
    "revision": (lambda _: by_host(), new_revision),
    "revision-pods": (lambda _: without_router(weight(50), pause()), new_revision),
    "revert": (lambda _: by_subset(), revert),
}
EXAMPLES = {file.removesuffix(".yaml").replace("/", "-"): file for file in RUN}

# What cede does instead. Each is in docs/rollouts.md, under "Differences from Argo Rollouts".
DELIBERATE = {
    "abort": {"pin canary": ["app:1", "app:2", "app:1", "app:2"]},
    "abort-preview": {"pin preview": ["app:1", "app:2", "app:1", "app:2"]},
    "analysis": {"pin web-canary": ["app:1", "app:2", "app:1"]},
    "revision": {"pin web-canary": ["app:1", "app:2", "app:1", "app:3"]},
    "revert": {"phases": ["Healthy", "Progressing", "Paused", "Progressing", "Healthy"]},
}


def tell(manifests, story, driver, shop):
    shop.stops, manifests = [], manifests(shop)
    shop.commit(*for_cede(manifests) if driver == "cede" else manifests)
    yield
    first = next(image_of(each) for each in manifests if dig(each, "spec", "template", "spec"))
    shop.rests(first)
    shop.start = shop.mark()
    shop.release("app:2")
    story(shop)
    shop.moments = shop.since(shop.start)


def side_by_side(sandbox, folder, cases):
    scenarios = {
        f"{name}-{driver}": partial(tell, *case, driver) for name, case in cases.items() for driver in DRIVERS
    }
    with argo_rollouts(sandbox), Crowd(sandbox, folder, scenarios) as crowd:
        crowd.advance()
        with crowd.agent():
            crowd.advance()
    return crowd


@pytest.fixture(scope="module")
def stories(sandbox, tmp_path_factory):
    return side_by_side(sandbox, tmp_path_factory.mktemp("stories"), STORIES)


@pytest.fixture(scope="module")
def examples(sandbox, shared, tmp_path_factory):
    cases = {name: (partial(example, shared, file), promote) for name, file in EXAMPLES.items()}
    return side_by_side(sandbox, tmp_path_factory.mktemp("examples"), cases)


def turns(counts):
    """Without the counts on the way from one extreme to the next."""
    counts = changes(counts)
    around = zip(counts, counts[1:], counts[2:], strict=False)
    return [counts[0], *(b for a, b, c in around if (b - a) * (c - b) < 0), counts[-1]]


def facets(shop):
    moments = shop.moments
    # Without a router, how many pods go at once depends on how many have become ready by then.
    routed = bool(moments[0].weights)
    counts = changes if routed else turns
    return {
        "weights": changes(each.weights for each in moments),
        "managed routes": changes(sorted(each.managed) for each in moments),
        "phases": changes(each.phase for each in moments),
        "each stop": [(each.phase, each.weights if routed else each.sizes) for each in shop.stops],
        **{
            f"pods of {image}": counts(each.sizes.get(image, 0) for each in moments)
            for image in {image for each in moments for image in each.sizes}
        },
        **{f"pin {name}": changes(each.pins.get(name) for each in moments) for name in moments[-1].pins},
    }


@pytest.mark.parametrize("name", EXAMPLES | STORIES)
def test_both_go_through_the_same_weights_sizes_pins_and_phases(request, name):
    crowd = request.getfixturevalue("stories" if name in STORIES else "examples")
    argo, cede = (facets(crowd[f"{name}-{driver}"]) for driver in DRIVERS)
    assert cede == argo | DELIBERATE.get(name, {})
