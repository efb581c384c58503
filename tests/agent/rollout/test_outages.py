"""A passing outage costs a rollout only time."""

import pytest

from cede.agent.kube.errors import may_pass
from cede.config.errors import CedeError
from tests.agent.rollout.test_exits import paused_at
from tests.support.rollouts import host_level, pause, weight
from tests.support.webhook import mutating_webhook


def test_a_webhook_that_is_down_past_the_deadline_neither_aborts_nor_refuses(harness, promises):
    down = set()

    def hang_up(_, request):
        if request["kind"]["kind"] in down:
            raise ConnectionError

    def outage_of(kind):
        down.add(kind)
        for _ in range(2):
            with pytest.raises(CedeError) as raised:
                harness.until(lambda outcome: outcome.failed)
            assert may_pass(raised.value)
            harness.clock.advance(700)
            harness.restart()
        down.clear()

    steps = weight(20), pause(), weight(50), pause()
    paused_at(harness, host_level(*steps, replicas=1, spec={"progressDeadlineAbort": True}))
    kinds = ["virtualservices", "replicasets"]
    with mutating_webhook(harness.admin, harness.namespace, hang_up, resources=kinds) as hook:
        hook.handle_error = lambda *_: None
        harness.promote()
        outage_of("VirtualService")
        assert harness.until_paused().weight == 50
        harness.release("app:3")
        outage_of("ReplicaSet")
        assert harness.until_paused().weight == 20
    assert promises.percentages("VirtualService", "web") == [0, 20, 50, 0, 20]
