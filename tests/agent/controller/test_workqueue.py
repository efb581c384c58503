import threading
import time
from queue import SimpleQueue

import pytest

from cede.agent.controller.workqueue import WorkQueue
from cede.agent.operations.backoff import Fights
from cede.config.manifest import ObjectKey
from cede.diffing.results import Action, ObjectDiff
from tests.support.waiting import wait_for


@pytest.fixture
def gated():
    """A queue of width 1 whose work on "slow" lasts until the gate opens."""
    started, gate = SimpleQueue(), threading.Event()

    def work(key):
        started.put(key)
        if key == "slow":
            gate.wait(60)
        if key == "crash":
            raise ValueError("hunter2")

    queue = WorkQueue("test", work, 1, slow=0.05)
    yield queue, started, gate
    gate.set()
    queue.close()


def test_runs_of_one_key_never_overlap_and_missed_ones_merge(gated):
    queue, started, gate = gated
    queue.add("slow")
    assert started.get(timeout=60) == "slow"
    for _ in range(5):
        queue.add("slow")
    queue.add("other")
    assert started.get(timeout=60) == "other"
    gate.set()
    assert started.get(timeout=60) == "slow"
    wait_for(lambda: not queue.backlog)
    assert started.empty()


def test_a_full_lane_holds_up_no_other():
    started, gate = SimpleQueue(), threading.Event()
    queue = WorkQueue("test", lambda key: started.put(key) or gate.wait(60), 1, 3600, lambda key: key[0])
    for key in ("a1", "a2", "a3", "b1"):
        queue.add(key)
    assert {started.get(timeout=60), started.get(timeout=60)} == {"a1", "b1"}
    assert queue.backlog == 4 and started.empty()
    gate.set()
    assert [started.get(timeout=60), started.get(timeout=60)] == ["a2", "a3"]
    queue.close()


def test_the_earliest_request_stands(gated):
    queue, started, _ = gated
    for key, delay in (("later", 3600), ("now", 3600), ("now", 0), ("now", 7200)):
        queue.add(key, delay)
    assert started.get(timeout=60) == "now"
    wait_for(lambda: not queue.backlog)
    assert started.empty()


def test_a_crash_is_logged_without_its_text(gated, caplog):
    queue, _, _ = gated
    queue.add("crash")
    wait_for(lambda: "ValueError" in caplog.text)
    assert "hunter2" not in caplog.text


def test_closing_lets_the_work_in_hand_end(gated):
    queue, started, gate = gated
    queue.add("slow")
    started.get(timeout=60)
    queue.close()
    queue.add("other")
    assert not queue.drain(time.monotonic())
    gate.set()
    assert queue.drain(time.monotonic() + 60)
    assert started.empty()


def test_heals_back_off_while_they_are_undone_and_start_afresh_after_a_peace():
    key = ObjectKey("", "ConfigMap", "shop", "settings")
    fights, now, waits = Fights(), 1000.0, []
    for _ in range(10):
        until = fights.review([key], now).get(key, now)
        waits.append(until - now)
        now = until
        assert fights.review([key], now) == {}
        fights.healed(ObjectDiff.of(key, Action.UPDATE), now)
    assert waits == [0, 0, 0, 2, 6, 18, 54, 162, 300, 300]
    assert fights.review([key], now + 121) == {}
