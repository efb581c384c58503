"""The steps of docs/migrating.md, with its own commands, from the stand-ins to cede and back."""

import re
import shlex

import pytest

from cede.config.names import FINALIZER, LOANS_ANNOTATION
from tests.agent.rollout.beside.shop import by_host, by_subset, prefix_and_weights, running, with_prefix
from tests.support.apps import config_map, edited, managers
from tests.support.argo import ARGO_CD, INSTANCE_LABEL, sync_as_argo_cd
from tests.support.rollouts import rollout, service, with_image
from tests.support.shared import ROOT

PAGE = ROOT / "docs" / "migrating.md"


def follow_step(app, heading, page=PAGE):
    """Runs the `cede` commands under a heading of the page, and returns what they printed."""
    [section] = (each for each in page.read_text().split("\n#") if heading in each.partition("\n")[0])
    commands = re.findall(r"^cede (.*)", "".join(section.split("```")[1::2]), flags=re.MULTILINE)
    assert commands
    output = ""
    for command in commands:
        names = {"apps/": app.file, "prod": app.namespace}
        outcome = app.cede(*(names.get(word, word) for word in shlex.split(command)), "--settle", "0")
        assert outcome.exit_code in ((0, 1) if command.startswith(("diff", "doctor")) else (0,)), (
            f"cede {command}: {outcome.output}"
        )
        output += outcome.output
    return output


def under_argo(app, argo, manifests, **options):
    app.commit(*manifests)
    sync_as_argo_cd(app.cluster, app.namespace, *manifests, **options)
    argo.first_deploy()
    rollout = with_image(manifests[0], "app:2")
    app.commit(rollout)
    sync_as_argo_cd(app.cluster, app.namespace, rollout, **options)
    argo.begin()
    argo.set_weight(20)
    argo.pause()
    return rollout, manifests[1]


def for_cede(rollout):
    return edited(rollout, lambda each: each["metadata"].update(labels={INSTANCE_LABEL: "cede"}))


@pytest.mark.parametrize(
    ("manifests", "paused"), [(by_host, True), (by_subset, False)], ids=["paused", "at rest"]
)
def test_moving_to_cede_and_back_restarts_no_pod_and_moves_no_traffic(app, argo, promises, manifests, paused):
    rollout, route = under_argo(app, argo, manifests(), server_side=not paused)
    if not paused:
        with promises.others():
            argo.promote()
    before = running(app)
    with promises.traffic_held():
        assert "Argo CD's app shop still claims" in follow_step(app, "1. Look")
        assert "followed: rollouts-controller" in follow_step(app, "2. Let cede sync")
        app.commit(for_cede(rollout))
        assert "run by cede" in follow_step(app, "3. Let cede run")
    assert running(app) == before
    assert FINALIZER in argo.rollout["metadata"]["finalizers"]
    if paused:
        assert prefix_and_weights(app, route) == ("/", [80, 20])
        app.rollout("promote")
        assert prefix_and_weights(app, route) == ("/", [40, 60])
    else:
        app.deploy(for_cede(rollout := with_image(rollout, "app:3")), flags=["--wait"])
    app.rollout("promote", "--full")
    app.deploy(route := with_prefix(route, "/shop"), flags=["--wait"])
    assert prefix_and_weights(app, route) == ("/shop", [100, 0])
    promises.check_handed_back()

    before = running(app)
    with promises.traffic_held():
        app.commit(rollout)
        follow_step(app, "Give the rollouts back")
        assert FINALIZER not in argo.rollout["metadata"].get("finalizers", ())
        argo.first_deploy()
        assert "followed: rollouts-controller" in app.run("status").stdout
        sync_as_argo_cd(app.cluster, app.namespace, rollout, route, server_side=not paused)
    assert running(app) == before
    assert LOANS_ANNOTATION not in app.get("VirtualService", "web")["metadata"]["annotations"]


def test_drive_takes_over_a_paused_canary_with_its_header_route_and_no_label(app, argo, promises):
    manifests = by_host()
    header = {"name": "beta", "match": [{"headerName": "x-canary", "headerValue": {"exact": "yes"}}]}
    manifests[0]["spec"]["strategy"]["canary"]["steps"].insert(0, {"setHeaderRoute": header})
    _, route = under_argo(app, argo, manifests)
    argo.set_header_route("beta")
    argo.pause(step=2)
    before = running(app)
    with promises.traffic_held():
        assert "waiting for a promote" in app.sync("--rollouts", "drive", "--wait").output
    assert running(app) == before
    app.rollout("abort")  # With no flag: the status is cede's by now.
    assert app.get("VirtualService", "web")["spec"] == route["spec"]
    assert managers(app.get("VirtualService", "web")) <= {"cede", ARGO_CD}


def test_drive_takes_over_a_blue_green_rollout_at_its_preview(app, argo, promises):
    strategy = {"activeService": "active", "previewService": "preview", "autoPromotionEnabled": False}
    first = rollout(blue_green=strategy | {"scaleDownDelaySeconds": 0}, replicas=1)
    sync_as_argo_cd(app.cluster, app.namespace, first, service("active"), service("preview"))
    argo.first_deploy()
    sync_as_argo_cd(app.cluster, app.namespace, second := with_image(first, "app:2"))
    argo.begin()
    argo.pause()
    old, new = (argo.rollout["status"][field] for field in ("stableRS", "currentPodHash"))
    app.commit(second, service("active"), service("preview"))
    before = running(app)
    with promises.traffic_held():
        assert "waiting for a promote" in app.sync("--rollouts", "drive", "--wait").output
    assert running(app) == before
    app.rollout("promote")
    assert promises.pins("Service", "active") == promises.pins("Service", "preview") == [None, old, new]


def test_objects_that_flux_applied_are_adopted_with_a_warning_while_it_claims_them(app):
    _, route, *_ = by_host()
    marks = {
        "kustomize.toolkit.fluxcd.io/name": "shop",
        "kustomize.toolkit.fluxcd.io/namespace": "flux-system",
    }
    app.cluster.apply(
        app.placed(edited(route, lambda x: x["metadata"].update(labels=marks))), "kustomize-controller"
    )
    before = app.get("VirtualService", "web")
    assert "Flux's Kustomization shop still claims 1" in app.deploy(route).output
    after = app.get("VirtualService", "web")
    assert (after["spec"], after["metadata"]["uid"]) == (before["spec"], before["metadata"]["uid"])
    app.tamper("VirtualService", "web", lambda live: live["metadata"].pop("labels", None))
    assert app.assert_converged().warnings == ""


def test_the_guide_takes_an_app_over_from_argo_cd(app):
    guide = PAGE.with_name("from-argo-cd.md")
    app.commit(settings := config_map(level="1"))
    sync_as_argo_cd(app.cluster, app.namespace, settings)
    before = app.get("ConfigMap", "settings")
    assert "shop: ready\n" in follow_step(app, "1. Ask the doctor", guide)
    assert "still claims" in follow_step(app, "2. Compare", guide)
    assert app.get("ConfigMap", "settings") == before
    assert "Synced" in follow_step(app, "3. Hand over", guide)
    assert app.get("ConfigMap", "settings")["metadata"]["uid"] == before["metadata"]["uid"]
