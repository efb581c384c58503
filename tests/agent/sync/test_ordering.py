"""Kinds, waves and hooks."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from cede.agent.sync.hooks import is_hook_of
from cede.config.apps.argo.tracking import Tracking
from tests.agent.sync.samples import widget, widget_crd
from tests.support.apps import annotated, config_map, edited, secret
from tests.support.rollouts import deployment, service
from tests.support.sandbox import fresh_name
from tests.support.waiting import wait_for
from tests.support.workloads import job

_BOOKKEEPING = ("leases", "namespaces")


def in_wave(wave, manifest):
    return annotated(manifest, {"sync-wave": str(wave)})


def hook(app, name, phase, image="app:1", **annotations):
    named = {key.replace("_", "-"): value for key, value in annotations.items()}
    return annotated(job(app.namespace, name, image), {"hook": phase} | named)


def written(app, made):
    ours = [
        each
        for each in made.writes
        if each.resource not in _BOOKKEEPING and each.namespace in ("", app.namespace)
    ]
    return [f"{each.resource}/{each.name}" for each in ours if each.verb == "patch"]


def test_crds_waves_and_a_presync_job_go_in_order_and_then_rest(app, requests):
    group = f"{fresh_name('w')}.example.com"
    app.commit(
        in_wave(-1, widget(group)),
        in_wave(5, widget_crd(group)),
        deployment(replicas=1),
        service("web"),
        secret(a="1"),
        in_wave(1, config_map("late")),
        hook(app, "migrate", "PreSync"),
        hook(app, "smoke", "PostSync"),
        annotated(config_map("skipped"), {"hook": "Skip"}),
    )
    assert app.diff().app["hooks"] == [
        f"PreSync Job {app.namespace}/migrate",
        f"PostSync Job {app.namespace}/smoke",
    ]
    with requests() as made:
        app.sync()
    assert written(app, made) == [
        "jobs/migrate",
        f"customresourcedefinitions/widgets.{group}",
        "widgets/one",
        "secrets/login",
        "services/web",
        "deployments/web",
        "configmaps/late",
        "jobs/smoke",
    ]
    app.assert_converged()


def test_a_wave_waits_for_the_health_of_the_one_before(app, kubelet):
    app.commit(deployment(replicas=1), in_wave(1, config_map("late")))
    with kubelet.hold(app.namespace) as held:
        assert "0 of 1 pods are available" in app.sync("--timeout", "2s", expect=1).stdout
        with ThreadPoolExecutor(1) as pool:
            again = pool.submit(app.sync)
            wait_for(held.pods, "a pod that is held")
            assert app.get("ConfigMap", "late") is None
            held.release()
            again.result()
    assert app.get("ConfigMap", "late") is not None


def test_a_failed_hook_stops_the_sync_runs_syncfail_and_is_owed_until_it_passes(app, kubelet):
    app.commit(config_map(a="1"), hook(app, "migrate", "PreSync", "broken"), hook(app, "alert", "SyncFail"))
    with kubelet.fail(app.namespace, "broken"):
        assert "Job" in app.sync(expect=1).stdout
    assert (app.get("ConfigMap", "settings"), app.get("Job", "alert") is not None) == (None, True)
    failed = app.get("Job", "migrate")["metadata"]["uid"]
    app.sync()
    assert app.get("Job", "migrate")["metadata"]["uid"] != failed
    assert [
        each["outcome"] for each in app.cede("history", "shop", "-o", "json").json["apps"][0]["syncs"]
    ] == ["Succeeded", "Failed"]


def test_a_failed_postsync_hook_keeps_the_app_out_of_sync(app, kubelet):
    app.commit(config_map(a="1"), hook(app, "smoke", "PostSync", "broken", hook_delete_policy="HookFailed"))
    with kubelet.fail(app.namespace, "broken"):
        app.sync(expect=1)
    assert app.get("Job", "smoke") is None
    diff = app.diff()
    assert (diff.exit_code, diff.actions(), len(diff.app["hooks"])) == (1, {}, 1)
    app.sync()
    app.assert_converged()


def test_hooks_run_for_a_commit_and_not_for_drift(app):
    app.deploy(config_map(a="1"), hook(app, "migrate", "PreSync"))
    first = app.get("Job", "migrate")["metadata"]["uid"]
    app.cluster.patch(app.key("ConfigMap", "settings"), {"data": {"a": "x"}}, "someone")
    app.sync()
    assert app.get("Job", "migrate")["metadata"]["uid"] == first
    app.deploy(config_map(a="2"))
    assert app.get("Job", "migrate")["metadata"]["uid"] != first


def test_helms_hooks_weights_and_policies_are_honoured(app, requests):
    def helm(name, kinds, weight):
        marks = {
            "helm.sh/hook": kinds,
            "helm.sh/hook-weight": weight,
            "helm.sh/hook-delete-policy": "hook-succeeded",
        }
        return annotated(job(app.namespace, name), marks)

    generated = edited(
        hook(app, "x", "Sync"), lambda it: it["metadata"].update(name="", generateName="seed-")
    )
    commit = app.commit(
        config_map(),
        helm("a", "pre-install,pre-upgrade", "2"),
        helm("b", "pre-install", "-1"),
        helm("c", "test", "0"),
        generated,
    )
    with requests() as made:
        app.sync()
    [left] = [each["metadata"]["name"] for each in app.cluster.list("batch", "Job", app.namespace)]
    assert left.startswith(f"seed-{commit[:7]}-sync-")
    assert written(app, made) == ["jobs/b", "jobs/a", "configmaps/settings", f"jobs/{left}"]


def test_a_hook_never_deletes_an_object_that_is_not_its_own(app):
    theirs = app.cluster.create(
        annotated(job(app.namespace, "migrate"), {"cede.dev/hook-of": "shop"}), "someone"
    )
    app.commit(hook(app, "migrate", "PreSync"))
    assert "is not this app's hook" in app.sync(expect=1).stdout
    assert app.get("Job", "migrate")["metadata"]["uid"] == theirs["metadata"]["uid"]


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        (annotated(config_map(), {"hook": "Presync"}), "unknown hook type 'Presync'"),
        (config_map() | {"metadata": {"generateName": "a-"}}, "metadata.name"),
    ],
)
def test_a_hook_or_name_that_cannot_work_is_refused(app, manifest, message):
    app.commit(manifest)
    assert message in app.sync(expect=2).stderr


ARGOS = {  # The marks of a hook that Argo CD left, and whether it is this app's.
    "a tracking id": ({}, {"tracking-id": "shop:batch/Job:{namespace}/migrate"}, True),
    "of an app in another namespace": ({}, {"tracking-id": "team_shop:batch/Job:{namespace}/migrate"}, True),
    "a copied tracking id": ({}, {"tracking-id": "shop:batch/Job:{namespace}/other"}, False),
    "the instance label": ({"app.kubernetes.io/instance": "shop"}, {"hook": "PreSync"}, True),
    "another app's label": ({"app.kubernetes.io/instance": "blog"}, {"hook": "PreSync"}, False),
    "the label on what is no hook": ({"app.kubernetes.io/instance": "shop"}, {}, False),
}


@pytest.mark.parametrize(("labels", "marks", "ours"), ARGOS.values(), ids=list(ARGOS))
def test_whose_hook_argo_cd_left(labels, marks, ours):
    left = annotated(job("prod", "migrate"), {name: x.format(namespace="prod") for name, x in marks.items()})
    left["metadata"]["labels"] = labels
    assert is_hook_of(left, "shop", Tracking()) == ours
    if "tracking-id" in marks:
        assert not is_hook_of(left, "shop", Tracking(installation_id="not on the hook"))


def test_hooks_that_argo_cd_left_are_replaced(app):
    name = fresh_name("role")
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": name}}
    tracking = f"shop:rbac.authorization.k8s.io/ClusterRole:{app.namespace}/{name}"
    app.cluster.create(annotated(role, {"hook": "PreSync", "tracking-id": tracking}), "argocd-controller")
    labelled = hook(app, "migrate", "PreSync")
    labelled["metadata"]["labels"] = {"app.kubernetes.io/instance": "shop"}
    left = app.cluster.create(labelled, "argocd-controller")
    app.deploy(annotated(role, {"hook": "PreSync"}), hook(app, "migrate", "PreSync"))
    assert app.get("Job", "migrate")["metadata"]["uid"] != left["metadata"]["uid"]
