"""Only one cede works on an app at a time, and one that has lost its Lease writes nothing."""

import subprocess
import sys

import pytest

from cede.agent.store.lease import DURATION, Lease, LeaseError
from tests.support.apps import config_map
from tests.support.clock import FakeClock


@pytest.fixture
def lease(cede_cluster, namespace):
    """Each has a clock of its own, as processes do."""
    made = []

    def make():
        clock = FakeClock()
        made.append(Lease(cede_cluster, namespace, "cede-app-shop", clock))
        return made[-1], clock

    yield make
    for each in made:
        each.release()


def test_it_passes_on_release_to_whoever_asked(lease):
    (first, _), (asker, _), (other, _) = lease(), lease(), lease()
    assert first.try_acquire()
    assert not asker.try_acquire(ask=True)
    first.release()
    assert not other.try_acquire()
    assert asker.try_acquire(ask=True)


def test_a_holder_that_stalls_stops_writing_before_another_may_start(lease, cede_cluster, namespace):
    (first, first_clock), (second, second_clock) = lease(), lease()
    assert first.try_acquire()
    assert not second.try_acquire()
    second_clock.advance(DURATION - 1)
    assert not second.try_acquire()
    second_clock.advance(2)
    assert second.try_acquire()
    first_clock.advance(DURATION - 1)
    with pytest.raises(LeaseError):
        cede_cluster.guarded(first.check).create(
            config_map() | {"metadata": {"name": "late", "namespace": namespace}}
        )
    first.release()
    assert cede_cluster.get(second.key)["spec"]["holderIdentity"] == second.identity


def test_a_holder_that_died_on_this_machine_is_not_waited_for(lease):
    (first, _), (second, _) = lease(), lease()
    dead = subprocess.Popen([sys.executable, "-c", ""])
    dead.wait()
    host, table, _, nonce = first.identity.rsplit("_", 3)
    first.identity = f"{host}_{table}_{dead.pid}_{nonce}"
    assert first.try_acquire()
    assert second.try_acquire()


def test_a_sync_writes_nothing_while_another_holds_the_lease(app, cede_cluster, state_namespace):
    app.commit(config_map())
    held = Lease(cede_cluster, state_namespace, "cede-app-shop")
    assert held.try_acquire()
    assert held.identity in app.sync("--timeout", "300ms", expect=2).stderr
    assert app.get("ConfigMap", "settings") is None
    assert not cede_cluster.list("", "ConfigMap", state_namespace), "a request must not outlive its command"
    held.release()
    app.sync()
