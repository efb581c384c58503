"""`managedNamespaceMetadata`, alone and on a namespace that several apps share."""

from cede.config.manifest import ObjectKey, labels
from tests.support.apps import config_map


def manage(app, **wanted):
    managed = {"managedNamespaceMetadata": {"labels": wanted}} if wanted else {}
    app.configure(syncPolicy={"syncOptions": ["CreateNamespace=true"], **managed})
    app.commit(config_map(app.name))


def found(app):
    live = app.cluster.get(ObjectKey("", "Namespace", "", app.namespace))
    return {name: value for name, value in labels(live).items() if "/" not in name}


def test_each_app_keeps_and_removes_its_own_labels(app):
    other = app.sibling("other")
    manage(app, team="a", mesh="on")
    manage(other, tier="b", mesh="on")
    app.sync()
    other.sync()
    assert found(app) == {"team": "a", "tier": "b", "mesh": "on"}
    app.assert_converged()
    manage(app)
    assert app.diff().actions() == {f"Namespace/{app.namespace}": "update"}
    app.sync()
    assert found(app) == {"tier": "b", "mesh": "on"}
    manage(other)
    other.sync()
    assert found(app) == {}
    other.assert_converged()


def test_two_values_for_one_label_are_an_error_until_the_apps_agree(app):
    other = app.sibling("other")
    manage(app, team="a")
    manage(other, team="b")
    app.sync()
    assert "the app shop gives team another value" in other.sync(expect=1).stdout
    assert found(app) == {"team": "a"}
    manage(app, team="b")
    other.sync("-f", app.file)
    assert found(app) == {"team": "b"}
    manage(other, team="c")
    other.sync("--take-over")
    assert found(app) == {"team": "c"}


def test_labels_that_an_earlier_release_applied_come_over(app):
    metadata = {"name": app.namespace, "labels": {"team": "a", "of-another-app": "b"}}
    app.cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}, "cede")
    manage(app, team="a")
    app.sync()
    assert found(app) == metadata["labels"]
    app.assert_converged()
    manage(app)
    app.sync()
    assert found(app) == {"of-another-app": "b"}
