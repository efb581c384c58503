"""The pure decision, case by case, in the simulated world."""

from dataclasses import replace
from itertools import groupby

import pytest
from msgspec import structs

from cede.agent.rollout.core.decision import decide
from cede.agent.rollout.core.goals import pod_split
from cede.agent.rollout.core.scene import Mesh, Observed
from cede.agent.rollout.core.simulation import World
from cede.agent.rollout.core.state import Requests
from cede.config.rollouts.model import FOREVER, Amount, Scale, Spec, Step
from cede.config.traffic import Traffic

HALF = (Step(weight=50), Step(pause=FOREVER))


def updating(*steps, replicas=4, **settings):
    world = World.serving(Spec(replicas, "routed", steps, **settings), "v1")
    world.target = "v2"
    return world


def paused(*steps, **settings):
    world = updating(*steps, **settings)
    list(world.play(promote=False))
    return world


def react(world, times=6):
    """Decide and carry out, with no pod starting or recovering."""
    for _ in range(times):
        world.store(decision := world.decide())
        for write in world.writes(decision):
            write()
        world.now += world.settle
    return decision


def fail(world, hash_, available):
    world.revisions[hash_] = replace(world.revisions[hash_], available=available)


def sizes(world):
    return {name: each.replicas for name, each in world.revisions.items() if each.replicas}


@pytest.mark.parametrize(
    ("replicas", "weight", "surge", "pods"),
    [
        (10, 10, 3, (1, 9)),
        (10, 41, 3, (4, 6)),
        (10, 15, 3, (2, 9)),
        (10, 15, 0, (2, 8)),
        (4, 10, 1, (1, 4)),
        (1, 50, 1, (1, 1)),
        (10, 99, 0, (9, 1)),
        (10, 0, 3, (0, 10)),
        (10, 100, 3, (10, 0)),
        (0, 50, 0, (0, 0)),
    ],
)
def test_pod_counts_come_as_near_to_the_weight_as_they_can(replicas, weight, surge, pods):
    assert pod_split(replicas, weight, surge) == pods


def test_a_whole_canary_in_frames():
    frames = list(updating(Step(weight=25), Step(pause=60)).play())
    routes = [(f.traffic.weight, f.traffic.stable_hash, f.traffic.canary_hash) for f in frames]
    assert [route for route, _ in groupby(routes)] == [
        (0, "v1", "v1"),
        (0, "v1", "v2"),
        (25, "v1", "v2"),
        (100, "v1", "v2"),
        (100, "v2", "v2"),
        (0, "v2", "v2"),
    ]
    assert frames[-1].verdict.at_rest
    assert frames[-1].at - frames[0].at == 5 + 60 + 5 + 5 + 30


@pytest.mark.parametrize(
    ("steps", "settings", "expected"),
    [
        (HALF, {}, {"v1": 4, "v2": 2}),
        (HALF, {"dynamic_stable": True}, {"v1": 2, "v2": 2}),
        (HALF, {"min_pods": 3}, {"v1": 4, "v2": 3}),
        ((Step(scale=Scale(replicas=1)), *HALF), {}, {"v1": 4, "v2": 1}),
        ((Step(scale=Scale(replicas=1)), Step(scale=Scale()), *HALF), {}, {"v1": 4, "v2": 2}),
        ((Step(scale=Scale(replicas=0)), *HALF), {}, {"v1": 4, "v2": 1}),
    ],
)
def test_sizes_at_a_pause(steps, settings, expected):
    assert sizes(paused(*steps, **settings)) == expected


def test_a_canary_without_pods_loses_its_traffic_and_its_pause_starts_again():
    world = updating(Step(weight=50), Step(pause=600))
    next(frame for frame in world.play() if frame.verdict.phase == "Paused")
    fail(world, "v2", 0)
    assert "canary pods: 0 of 2" in react(world).verdict.message
    assert (world.splits, world.state.paused_at) == ([Traffic()], None)
    recovered = world.now
    assert next(frame for frame in world.play() if frame.traffic.weight == 100).at >= recovered + 600


@pytest.mark.parametrize(("stable", "weight"), [(3, 0), (2, 34), (1, 50), (0, 50)])
def test_an_abort_gives_a_sick_stable_what_it_can_take(stable, weight):
    world = paused(*HALF, abort_delay=0)
    fail(world, "v1", stable)
    fail(world, "v2", 1)
    world.requests = Requests(abort=True)
    decision = react(world, 1)
    assert world.splits[0].weight == weight
    assert f"stable pods: {stable} of 4" in decision.verdict.waiting_for
    assert (react(world).wake_in is not None) == (weight > 0)


@pytest.mark.parametrize("delay", [0, 1, 30])
def test_the_old_pods_stay_until_the_return_of_the_weights_has_settled(delay):
    world = updating(Step(weight=25), scale_down_delay=delay)
    frames = list(world.play())
    returned = next(f.at for f in frames if (f.traffic.stable_hash, f.traffic.weight) == ("v2", 0))
    gone = next(f.at for f in frames if "v1" not in f.replicas)
    assert gone >= returned + world.settle


def test_a_full_promotion_gets_a_fix_past_a_dead_stable_and_a_superseded_canary():
    world = paused(*HALF)
    world.target = "v3"
    for _ in range(8):
        world.start_pods()
        fail(world, "v1", 0)
        react(world, 1)
        world.state = structs.replace(world.state, full=world.state.updating)
    assert (world.state.stable, {pin.hash for pin in world.pins}) == ("v3", {"v3"})


def test_a_threshold_lets_a_step_go_on_with_some_of_its_pods():
    for threshold, weight in (
        (Amount(100, percent=True), 0),
        (Amount(50, percent=True), 50),
        (Amount(1), 50),
    ):
        world = updating(*HALF, ready_threshold=threshold)
        react(world)
        fail(world, "v2", 1)
        react(world)
        assert world.splits[0].weight == weight


def test_a_weight_that_the_mesh_has_not_accepted_completes_no_step():
    world = paused(*HALF)
    state = structs.replace(world.state, index=0, paused_at=None)
    for pending, index in (("generation 3 is not observed yet", 0), ("", 1)):
        mesh = Mesh(tuple(world.pins), (50,), lent=True, pending=pending)
        observed = Observed("v2", tuple(world.revisions.values()), mesh)
        decision = decide(world.spec, state, observed, now=world.now + 100, settle=5)
        assert (decision.state.index, pending in decision.verdict.message) == (index, True)


def test_a_manual_pause_starts_no_pods_but_follows_the_autoscaler():
    world = updating(*HALF)
    world.spec = replace(world.spec, paused=True, replicas=6)
    assert list(world.play())[-1].verdict.waiting_for_user
    assert (sizes(world), world.splits) == ({"v1": 6}, [Traffic()])


def test_an_aborted_canary_can_be_kept_for_good():
    world = paused(*HALF, abort_delay=FOREVER)
    world.requests = Requests(abort=True)
    assert list(world.play())[-1].verdict.at_rest
    assert (sizes(world), world.splits) == ({"v1": 4, "v2": 2}, [Traffic()])


def test_only_the_newest_old_revisions_sit_out_their_delay():
    world = updating(scale_down_delay=3600, delayed_limit=1)
    for world.target in ("v2", "v3"):
        next(frame for frame in world.play() if frame.verdict.finished)
    react(world)
    assert sizes(world) == {"v2": 4, "v3": 4}


def test_a_first_deploy_that_never_came_up_is_replaced_without_steps():
    world = World(Spec(2, "rolling", HALF), "v1")
    react(world)
    world.target = "v2"
    react(world)
    assert (sizes(world), world.state.stable) == ({"v2": 2}, "")
    assert list(world.play(promote=False))[-1].verdict.phase == "Healthy"


def test_a_manual_pause_does_not_wait_for_the_user_while_a_revert_still_has_traffic_to_move():
    world = paused(*HALF, dynamic_stable=True)
    world.spec, world.target = replace(world.spec, paused=True), "v1"
    verdict = react(world).verdict
    assert (verdict.waiting_for_user, "too few to take the traffic back" in verdict.message) == (False, True)
    assert (list(world.play())[-1].verdict.waiting_for_user, world.splits) == (True, [Traffic()])


@pytest.mark.parametrize("due_in", [0, 1, 3600])
@pytest.mark.parametrize("standing", ["at a pause", "paused by hand", "aborted"])
def test_whoever_drives_stays_for_a_restart_that_is_due(standing, due_in):
    world = paused(*HALF)
    world.spec = replace(world.spec, paused=standing == "paused by hand")
    world.requests = Requests(abort=standing == "aborted")
    list(world.play(promote=False))
    world.spec = replace(world.spec, restart_at=world.now + due_in)
    verdict = world.decide().verdict
    assert (verdict.waiting_for_user or verdict.at_rest) == (due_in > 1)


@pytest.mark.parametrize(
    ("step", "aborts"),
    [(Step(pause=FOREVER), False), (Step(analysis={"templates": []}), False), (Step(pause=60), True)],
    ids=["an endless pause", "a running analysis", "a pause that is over"],
)
def test_the_progress_deadline_does_not_count_while_a_step_is_meant_to_wait(step, aborts):
    world = updating(Step(weight=50), step, abort_on_deadline=True)
    for _ in range(6):
        world.start_pods()
        react(world, 1)
    assert world.state.index == 1
    fail(world, "v2", 1)
    for _ in range(3):
        react(world, 1)
        world.now += world.spec.progress_deadline
    assert world.state.aborted == aborts
