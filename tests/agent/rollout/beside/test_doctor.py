"""`cede doctor` on a cluster that the stand-ins for Argo CD and Argo Rollouts have been at."""

import select
import subprocess
import sys

import pytest
import yaml

from cede.agent.apps.workspace import Workspace
from cede.agent.inspect.doctor.census import Patient, Steering
from cede.agent.inspect.doctor.examining import Examination
from cede.agent.inspect.doctor.stale import held_fields
from cede.agent.inspect.doctor.symptoms import empty_pins
from cede.config.manifest import ObjectKey
from cede.config.names import HASH_LABEL
from cede.config.rollouts.flagger.names import REPLICAS_ANNOTATION
from cede.config.rollouts.routing import routing_of
from cede.config.settings import Settings
from cede.routers.core.pins import service_routes
from tests.agent.rollout.beside.shop import by_gateway, by_host, by_subset, owners, with_prefix
from tests.agent.rollout.flagger.samples import canary
from tests.support.access import READ, kubeconfig_with
from tests.support.apps import annotated, config_map, edited, managers
from tests.support.argo import ARGO_CD, MANAGER, sync_as_argo_cd
from tests.support.clock import FakeClock
from tests.support.rollouts import service, with_image
from tests.support.router_samples import traefik_service
from tests.support.waiting import wait_for

TRUSTING = [{"group": "*", "kind": "*", "managedFieldsManagers": [MANAGER]}]


class Clinic:
    def __init__(self, app, argo):
        self.app, self.argo, self._releases = app, argo, 1

    def install(self, manifests, **options):
        self.rollout, self.route, *self.rest = manifests
        self._options = options
        self.sync(*manifests)
        self.argo.first_deploy()
        return self

    def sync(self, *manifests):
        # The Application's name is the namespace's, since every test's Applications are in one cluster.
        app = self.app
        sync_as_argo_cd(app.cluster, app.namespace, *manifests, app=app.namespace, **self._options)

    def start_canary(self):
        self._releases += 1
        self.sync(with_image(self.rollout, f"app:{self._releases}"))
        self.argo.begin()
        self.argo.set_weight(20)
        return self

    def roll_out(self):
        self.start_canary().argo.promote()
        return self

    def add_application(self, **spec):
        metadata = {"name": self.app.namespace, "namespace": self.app.namespace}
        self.app.cluster.create(
            self.app.application(project="default", **spec) | {"metadata": metadata}, "test"
        )

    def doctor(self, *flags, expect):
        outcome = self.app.cede("doctor", "-n", self.app.namespace, *flags)
        assert outcome.exit_code == expect, outcome.output
        return outcome

    def findings(self, *flags, expect=1):
        found = self.doctor("-o", "json", *flags, expect=expect).json["findings"]
        return {f"{each['problem']} {each['kind']}/{each['name']}": each for each in found}

    def live_route(self):
        return self.app.get(self.route["kind"], "web")


@pytest.fixture
def clinic(app, argo):
    return Clinic(app, argo)


@pytest.fixture
def workspace(sandbox):
    with Workspace(Settings(kubeconfig=sandbox.kubeconfig)) as opened:
        yield opened


def test_a_cluster_where_no_canary_has_run_is_well(clinic):
    assert "Examined 3 route objects: nothing found." in clinic.install(by_host()).doctor(expect=0).stdout


@pytest.mark.parametrize(
    ("manifests", "field", "server_side"),
    [(by_host, "http", False), (by_subset, "http", True), (by_gateway, "rules", True)],
)
def test_stale_fields_go_back_to_the_git_owner_and_no_value_changes(
    clinic, requests, manifests, field, server_side
):
    clinic.install(manifests(), server_side=server_side).roll_out()
    before = clinic.live_route()
    pinned = [clinic.app.get(each["kind"], each["metadata"]["name"]) for each in clinic.rest]
    with requests() as made:
        assert list(clinic.findings()) == [f"stale-owner {before['kind']}/web"]
    assert made.writes == []

    assert f"Fixed: spec.{field} handed back to {ARGO_CD}." in clinic.doctor("--fix", expect=0).stdout
    after = clinic.live_route()
    assert (after["spec"], after["metadata"]["generation"]) == (
        before["spec"],
        before["metadata"]["generation"],
    )
    assert owners(after, field) == managers(after) == {ARGO_CD}
    assert [clinic.app.get(each["kind"], each["metadata"]["name"]) for each in clinic.rest] == pinned
    with requests() as made:
        assert clinic.findings("--fix", expect=0) == {}
    assert made.writes == []
    if server_side:  # It would conflict, had the field stayed with the rollout manager.
        clinic.app.cluster.apply(clinic.app.placed(with_prefix(clinic.route, "/new")), ARGO_CD, force=False)


def test_only_borrowed_paths_are_stripped_and_a_field_with_no_git_owner_stays(clinic, app):
    _, route, *_ = by_host()
    app.cluster.create(app.placed(route), "some-script")

    def shift_and_label(live):
        live["spec"]["http"][0]["route"][0]["weight"] = 99
        live["metadata"]["labels"] = {"touched": "yes"}

    before = app.tamper("VirtualService", "web", shift_and_label, MANAGER)
    [finding] = clinic.findings("--fix", expect=0).values()
    assert "no rollout steers through it" in finding["what"]
    after = app.get("VirtualService", "web")
    assert (after["spec"], owners(after, "http")) == (before["spec"], set())
    assert managers(after) == {"some-script", MANAGER}


def test_a_traefik_service_is_cured_too(clinic, app):
    sync_as_argo_cd(app.cluster, app.namespace, traefik_service())
    key = ObjectKey.of(traefik_service(app.namespace))
    shifted = edited(app.cluster.get(key), lambda x: x["spec"]["weighted"]["services"][0].update(weight=99))
    app.cluster.update(shifted, MANAGER)
    assert list(clinic.findings("--fix", expect=0)) == [f"stale-owner TraefikService/{key.name}"]
    assert managers(app.cluster.get(key)) == {ARGO_CD}


def test_an_experiments_own_service_is_not_stale(cluster, namespace):
    made = service("web-baseline")
    made["metadata"] |= {"namespace": namespace}
    live = cluster.create(made, MANAGER)
    assert held_fields(Patient(live, ()))
    live["metadata"]["ownerReferences"] = [{"kind": "Experiment"}]
    assert held_fields(Patient(live, ())) is None


@pytest.mark.parametrize(("replicas", "findings"), [("0", 0), ("1", 1)])
def test_the_pins_of_a_canary_with_no_replicas_need_no_pods(replicas, findings):
    owner = annotated(canary(), {REPLICAS_ANNOTATION: replicas})
    pinned = edited(service("web"), lambda each: each["spec"]["selector"].update({HASH_LABEL: "abc"}))
    route, *_ = service_routes(routing_of(owner))
    patient = Patient(pinned, (Steering(ObjectKey.of(owner), route, owner, moving=False),))
    assert len(list(empty_pins(patient, lambda _: []))) == findings


def test_it_names_the_app_that_hides_git_edits_and_shows_them(clinic, app):
    clinic.install(by_host()).roll_out().add_application(ignoreDifferences=TRUSTING)
    app.commit(clinic.rollout, with_prefix(clinic.route, "/shop"), *clinic.rest)
    text = clinic.doctor(expect=1).stdout
    assert f"Application {app.namespace}/{app.namespace} ignores that manager (ignoreDifferences[0])" in text
    assert 'spec.http[name=primary].match[0].uri.prefix: "/" -> "/shop"' in text
    assert "To mend it: Run `cede doctor --fix`" in text
    [finding] = clinic.findings("--no-git").values()
    assert [(each["name"], each["edits"]) for each in finding["apps"]] == [(app.namespace, None)]


def test_a_system_wide_rule_counts_and_an_unreachable_repository_costs_only_the_edits(clinic, app, tmp_path):
    clinic.install(by_host()).roll_out().add_application(
        source={"repoURL": str(tmp_path / "none"), "path": "."}
    )
    assert clinic.findings()["stale-owner VirtualService/web"]["apps"] == []
    rule = {
        "resource.customizations.ignoreDifferences.all": yaml.safe_dump({"managedFieldsManagers": [MANAGER]})
    }
    settings = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "argocd-cm"}, "data": rule}
    app.cluster.create(app.placed(settings), "test")
    text = clinic.doctor(expect=1).stdout
    assert "argocd-cm" in text
    assert "They cannot be shown" in text


def test_a_mistake_that_argo_cd_puts_up_with_hides_no_rule(clinic, app):
    clinic.install(by_host()).roll_out().add_application(
        ignoreDifferences=[TRUSTING[0] | {"jsonPointers": ["no/slash"]}]
    )

    def rule():
        [hiding] = clinic.findings("--no-git")["stale-owner VirtualService/web"]["apps"]
        return hiding["rule"]

    assert rule() == "ignoreDifferences[0]"
    application = ObjectKey("argoproj.io", "Application", app.namespace, app.namespace)
    app.cluster.patch(application, {"spec": {"ignoreDifferences": None}}, "test")
    rules = {
        "resource.customizations.ignoreDifferences.all": f"managedFieldsManagers: [{MANAGER}]",
        "resource.customizations.ignoreDifferences.Service": "{managedFieldsManagers: [a], jsonPointer: []}",
    }
    app.cluster.create(app.placed(config_map("argocd-cm", **rules)), "test")
    assert rule().endswith("ignoreDifferences.all")
    assert "cannot be read" in clinic.doctor("--no-git", expect=1).stderr


def test_pins_in_use_stay_with_their_manager_but_the_edits_that_they_hide_are_shown(clinic, app):
    clinic.install(by_subset()).add_application(ignoreDifferences=TRUSTING)
    rule = clinic.rest[0]
    app.commit(rule)
    assert clinic.findings(expect=0) == {}
    app.commit(
        edited(
            rule, lambda each: each["spec"]["subsets"][0].update(trafficPolicy={"tls": {"mode": "DISABLE"}})
        )
    )
    [edit] = clinic.findings("--fix")["hidden-edits DestinationRule/web"]["apps"][0]["edits"]
    assert edit["path"] == "spec.subsets[name=stable].trafficPolicy"
    assert owners(app.get("DestinationRule", "web"), "subsets") == {MANAGER}


def test_it_finds_leftover_routes_stuck_weights_and_empty_pins(clinic, app):
    clinic.install(by_host())
    clinic.argo.set_header_route("beta")
    app.tamper("VirtualService", "web", lambda x: x["spec"]["http"][1]["route"][1].update(weight=25), MANAGER)
    app.tamper("Service", "web-canary", lambda x: x["spec"]["selector"].update({HASH_LABEL: "gone"}), MANAGER)
    before = clinic.live_route()["spec"]
    found = clinic.findings("--fix")
    assert {name: each["fixed"] for name, each in found.items()} == {
        "stale-owner VirtualService/web": True,
        "leftover-route VirtualService/web": False,
        "stuck-weight VirtualService/web": False,
        "empty-pin Service/web-canary": False,
    }
    assert "20% to web-canary" in found["stuck-weight VirtualService/web"]["what"]
    assert clinic.live_route()["spec"] == before


def test_a_rollout_is_left_alone_from_its_new_spec_until_its_traffic_is_back(clinic, app, requests, sandbox):
    def assert_left_alone():
        with requests() as made:
            assert f"left alone: Rollout {app.namespace}/web" in clinic.doctor("--fix", expect=0).stdout
        assert made.writes == []

    clinic.install(by_host()).roll_out().sync(with_image(clinic.rollout, "app:3"))
    assert_left_alone()
    clinic.argo.begin()
    clinic.argo.set_weight(20)
    assert_left_alone()
    app.cluster.patch(app.key("Rollout", "web"), {"status": {"abort": True}}, "kubectl", subresource="status")
    assert_left_alone()
    with Workspace(Settings(kubeconfig=sandbox.kubeconfig), clock=FakeClock(2**32)) as much_later:
        problems = [each.problem for each in Examination(much_later, app.namespace).report().findings]
    assert problems == ["stale-owner", "stuck-weight"]


def test_a_rollout_that_starts_between_the_look_and_the_fix_keeps_its_field(clinic, app, workspace):
    clinic.install(by_host()).roll_out()
    examination = Examination(workspace, app.namespace)
    before = clinic.start_canary().live_route()
    [finding] = examination.report(fix=True).findings
    assert (finding.fixed, finding.fix_note) == (False, "a rollout has started meanwhile")
    assert clinic.live_route() == before


def test_a_rollout_in_another_namespace_protects_its_route(clinic, app, sandbox):
    clinic.install(by_host()).roll_out()
    elsewhere = sandbox.create_namespace(f"{app.namespace}-other")
    other = edited(clinic.rollout, lambda each: each["metadata"].update(namespace=elsewhere))
    other["spec"]["strategy"]["canary"]["trafficRouting"]["istio"]["virtualService"]["name"] += (
        f".{app.namespace}"
    )
    app.cluster.create(other, "test")
    status = {"status": {"stableRS": "a", "currentPodHash": "b"}}
    app.cluster.patch(ObjectKey.of(other), status, MANAGER, subresource="status")
    assert clinic.findings("--fix", expect=0) == {}


def test_reading_rights_are_enough_to_look_and_a_refused_fix_says_so(clinic, app, sandbox):
    clinic.install(by_host()).roll_out().add_application(ignoreDifferences=TRUSTING)
    app.commit(with_prefix(clinic.route, "/shop"))
    [finding] = clinic.findings("--fix", "--kubeconfig", kubeconfig_with(sandbox, READ)).values()
    assert [edit["desired"] for edit in finding["apps"][0]["edits"]] == ["/shop"]
    assert (finding["fixed"], "cannot patch" in finding["fixNote"]) == (False, True)


def test_without_a_namespace_it_examines_them_all(clinic, app):
    clinic.install(by_host()).roll_out()
    found = app.cede("doctor", "--no-git", "-o", "json").json["findings"]
    assert [each["problem"] for each in found if each["namespace"] == app.namespace] == ["stale-owner"]


def test_watching_cures_each_rollout_as_it_ends(clinic, app):
    clinic.install(by_host())
    command = ["doctor", "-n", app.namespace, "--fix", "--watch", "--interval", "100ms"]
    program = [sys.executable, "-c", "from cede.agent.cli.main import main; main()"]
    with subprocess.Popen(
        [*program, *command], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as watch:
        try:
            assert select.select([watch.stderr], [], [], 60)[0]
            assert "Watching" in watch.stderr.readline()
            for end in (clinic.argo.promote, clinic.argo.abort):
                assert owners(clinic.start_canary().live_route(), "http") == {MANAGER}
                end()
                wait_for(lambda: managers(clinic.live_route()) == {ARGO_CD}, "the cure")
        finally:
            watch.terminate()
        assert watch.communicate(timeout=60)[0].count(f"spec.http handed back to {ARGO_CD}") == 2
    assert watch.returncode == 0


@pytest.mark.parametrize(
    ("flags", "said"), [(["--watch"], "goes with --fix"), (["-n", "no-such-place"], "does not exist")]
)
def test_mistaken_flags_are_errors(cede, flags, said):
    outcome = cede("doctor", *flags)
    assert (outcome.exit_code, said in outcome.stderr) == (2, True)
