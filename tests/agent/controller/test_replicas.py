"""Two agents, and the Leases between them."""

import pytest

from cede.agent.apps.target import Target
from cede.agent.kube.client import connect
from cede.agent.store.lease import Lease, LeaseError
from cede.agent.store.shared_lease import Busy
from cede.config.settings import Settings
from tests.agent.controller.steps import automate, holders, level, tamper
from tests.support.apps import config_map

NAMES = [f"app{number}" for number in range(24)]  # The odds that one replica gets all are 1 in 8 million.


def kept(agent):
    return {each.labels["app"] for each in agent.samples("cede_app_info", sync_status="Synced")}


def test_replicas_share_the_apps_pass_webhooks_on_and_take_over(app, start, state_namespace):
    app.file.unlink()
    for name in NAMES:
        automate(app.sibling(name), selfHeal=True)

    def commit(value):
        app.repo.commit({f"{name}/settings.yaml": config_map(name, level=value) for name in NAMES})

    commit("1")
    with start("-f", app.file.parent) as first, start("-f", app.file.parent) as second:
        first.until(lambda: kept(second) and sorted([*kept(first), *kept(second)]) == sorted(NAMES))
        first.until_idle()
        second.until_idle()
        assert kept(first) and first.metric("cede_replicas") == 2

        commit("2")
        fetches = first.metric("cede_git_fetches_total")
        first.push(app.repo.url)
        first.until(lambda: all(level(app, name) == "2" for name in NAMES))
        assert first.metric("cede_git_fetches_total") == fetches + 1

        orphan = min(kept(second))
        second.kill()
        tamper(app, name=orphan)
        first.until(lambda: level(app, orphan) == "2" and kept(first) == set(NAMES))
        assert f"_{second.process.pid}_" in first.logged("has gone")["message"]
        first.until(lambda: len(holders(app.cluster, state_namespace)) == 1, "the dead replica's Lease to go")
    assert holders(app.cluster, state_namespace) == {}


@pytest.fixture
def target(sandbox, state_namespace, clock):
    cluster = connect(sandbox.kubeconfig)
    yield Target(cluster, Settings(state_namespace=state_namespace), clock)
    cluster.close()


def test_the_lease_is_kept_for_a_moving_rollout_until_someone_asks(target):
    shared = target.lease("shop")
    with shared.hold():
        shared.keep("web", True)
    manual = Lease(target.cluster, shared.current.key.namespace, shared.current.key.name, target.clock)
    assert not manual.try_acquire(ask=True)
    shared.current.renew()
    assert not shared.held
    with pytest.raises(Busy), shared.hold():
        pass
    assert manual.try_acquire(ask=True)
    manual.release()
    with shared.hold():
        shared.keep("web", False)
    assert not shared.held


def test_work_that_lost_the_lease_writes_nothing_even_if_other_work_regains_it(target, namespace):
    shared = target.lease("shop")
    manifest = config_map() | {"metadata": {"name": "late", "namespace": namespace}}
    with shared.hold() as lost:
        lost.release()
        with shared.hold() as regained:
            with pytest.raises(LeaseError):
                target.cluster.guarded(lost.check).create(manifest)
            target.cluster.guarded(regained.check).create(manifest)
