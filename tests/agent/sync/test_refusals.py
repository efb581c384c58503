"""What a refusal means is decided by its status and by dry runs, whatever its words."""

from contextlib import suppress

import pytest

from cede.agent.kube.errors import Forbidden, Invalid, Unmergeable, may_pass
from cede.config.manifest import ObjectKey
from tests.support.apps import annotated, config_map, secret
from tests.support.rollouts import manifest
from tests.support.sandbox import fresh_name
from tests.support.waiting import wait_for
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


def forced(manifest):
    return annotated(manifest, {"sync-options": "Force=true"})


def test_force_recreates_whatever_the_servers_words(app):
    key = ObjectKey("scheduling.k8s.io", "PriorityClass", "", fresh_name("priority"))
    priority = {"apiVersion": f"{key.group}/v1", "kind": key.kind, "metadata": {"name": key.name}}
    app.deploy(priority | {"value": 1})
    app.commit(priority | {"value": 2})
    assert "Force=true" in app.sync(expect=1).stdout
    app.deploy(forced(priority) | {"value": 2})
    assert app.cluster.get(key)["value"] == 2


@pytest.mark.parametrize(("operation", "fixed"), [("UPDATE", False), ("CREATE", True)])
def test_force_deletes_nothing_that_a_policy_stands_in_the_way_of(app, operation, fixed):
    def deny(*_):
        raise Deny("field is immutable; exceeded quota")

    app.deploy(forced(config_map(a="1")) | {"immutable": fixed})
    before = app.get("ConfigMap", "settings")
    app.commit(forced(config_map(a="2")) | {"immutable": fixed})
    with mutating_webhook(app.cluster, app.namespace, deny, resources=["configmaps"], operations=[operation]):
        assert "exceeded quota" in app.sync(expect=1).stdout
    assert app.get("ConfigMap", "settings") == before


def test_force_recreates_what_fills_its_quota(app):
    app.deploy(forced(secret(a="1")) | {"immutable": True})
    full = {"count/secrets": "1"}
    quota = app.placed(manifest("v1", "ResourceQuota", "full", {"hard": full}))
    status = {"hard": full, "used": full}
    app.cluster.apply(quota, "test")
    app.cluster.patch(ObjectKey.of(quota), {"status": status}, subresource="status")
    one_more = app.placed(secret("other"))

    def is_refused():
        with suppress(Invalid):
            return not app.cluster.create(one_more, dry_run=True)
        return True

    wait_for(is_refused, "the quota to be in force")
    app.commit(forced(secret(a="2")) | {"immutable": True})
    assert app.diff().actions() == {"Secret/login": "replace"}
