"""What a refusal means is decided by its status and by dry runs, whatever its words."""

import pytest

from cede.agent.cluster.errors import Forbidden, Invalid, Unmergeable, may_pass
from tests.support.apps import config_map
from tests.support.webhook import Deny, mutating_webhook


def test_a_policys_words_are_not_taken_for_rbac_or_an_outage(app):
    def deny(*_):
        raise Deny('User "bob" cannot do that: failed calling webhook')

    sent = app.placed(config_map())
    with mutating_webhook(app.cluster, app.namespace, deny, resources=["configmaps"]):
        with pytest.raises(Invalid) as denied:
            app.cluster.apply(sent, "test")
        with pytest.raises(Forbidden):
            app.cluster.impersonating("bob").apply(sent, "test")
    assert not may_pass(denied.value)


def test_a_broken_webhook_may_pass_and_an_unknown_field_will_not(app):
    def hang_up(*_):
        raise ConnectionResetError

    sent = app.placed(config_map())
    with mutating_webhook(app.cluster, app.namespace, hang_up, resources=["configmaps"]):
        with pytest.raises(Invalid) as broken:
            app.cluster.apply(sent, "test")
        with pytest.raises(Unmergeable) as unknown:
            app.cluster.apply(sent | {"dada": {}}, "test")
    assert (may_pass(broken.value), may_pass(unknown.value)) == (True, False)
