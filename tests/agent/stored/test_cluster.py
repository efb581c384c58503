"""--from-cluster on a control plane of its own, `home`. The usual sandbox is the second cluster."""

import base64
from pathlib import Path

import pytest
import yaml

from cede.agent.apps.own_crds import ANYTHING, definition
from cede.agent.sandbox.sandbox import Sandbox
from cede.config.manifest import ObjectKey, dig
from tests.agent.install.test_manifests import printed
from tests.agent.stored.samples import application, argo_object, cluster_secret
from tests.support.agent import Agent
from tests.support.apps import config_map, secret
from tests.support.audit import record_requests
from tests.support.cli import run_cede
from tests.support.sandbox import fresh_name, official_crds
from tests.support.workloads import replica_set

AUTOMATED = {"syncPolicy": {"automated": {"prune": True}}}


def crd(kind):
    """Argo CD's own, where that is at hand."""
    names = {"kind": kind, "plural": f"{kind.lower()}s"}
    schema = {"type": "object", "properties": {"spec": ANYTHING, "status": ANYTHING}}
    stand_in = definition("argoproj.io", names, "Namespaced", ["v1alpha1"], schema, status=False)
    return official_crds().get(stand_in["metadata"]["name"], stand_in)


@pytest.fixture(scope="module")
def home():
    with Sandbox(crds=list(map(crd, ("Application", "ApplicationSet", "AppProject"))), audit=True) as running:
        yield running


class Argo:
    """Argo CD's namespace, which is also where the apps deploy."""

    def __init__(self, home, state):
        self.home, self.state, self.namespace = home, state, home.create_namespace(fresh_name("argocd"))
        self.flags = ["--from-cluster", self.namespace]

    def store(self, *manifests):
        for each in manifests:
            self.home.cluster.apply(
                each | {"metadata": each["metadata"] | {"namespace": self.namespace}}, "kubectl"
            )

    def status(self, name, *path):
        return dig(
            self.home.cluster.get(ObjectKey("argoproj.io", "Application", self.namespace, name)),
            "status",
            *path,
        )

    def has(self, name):
        return self.home.cluster.get(ObjectKey("", "ConfigMap", self.namespace, name)) is not None

    def cede(self, *arguments):
        return run_cede(
            *arguments, *self.flags, "--kubeconfig", self.home.kubeconfig, "--state-namespace", self.state
        )


@pytest.fixture
def argo(home, state_namespace):
    return Argo(home, state_namespace)


def test_two_replicas_with_the_printed_rights_write_the_status_only_when_it_changes(argo, home, repo):
    for each in printed("--state-namespace", argo.state, "-n", argo.namespace, *argo.flags):
        if each["kind"] != "Deployment":
            home.cluster.apply(each, "kubectl")
    kubeconfig = home.kubeconfig_for(home.service_account_token(argo.state, "cede"))
    sha = repo.commit(
        {"shop/a.yaml": [config_map("a"), secret("s", key="hunter2")], "idle/b.yaml": config_map("b")}
    )
    argo.store(application("broken", repo.url, destination={}))

    def start():
        return Agent(home, argo.state, *argo.flags, kubeconfig=kubeconfig)

    def settled(agent):
        agent.until(lambda: argo.status("shop", "sync") == {"status": "Synced", "revision": sha})
        agent.until(lambda: argo.status("shop", "operationState", "phase") == "Succeeded")
        agent.until(lambda: argo.status("idle", "sync") == {"status": "OutOfSync", "revision": sha})

    with start() as first, start() as second:
        argo.store(
            application("shop", repo.url, argo.namespace, **AUTOMATED),
            application("idle", repo.url, argo.namespace),
        )
        settled(first)
        assert first.until(lambda: argo.status("broken", "conditions"))[0]["type"] == "InvalidSpecError"
        sha = repo.commit({"shop/a.yaml": secret("s", key="hunter3")})
        first.push(repo.url)
        settled(first)
        first.until(lambda: len(argo.status("shop", "resources")) == 1)
        assert (argo.has("a"), argo.has("b"), argo.status("shop", "health", "status")) == (
            False,
            False,
            "Healthy",
        )
        listed = {
            "kind": "Secret",
            "version": "v1",
            "namespace": argo.namespace,
            "name": "s",
            "status": "Synced",
        }
        assert argo.status("shop", "resources") == [listed]
        assert "hunter" not in f"{argo.status('shop')}{first.output}{second.output}"
        first.until_idle()
        second.until_idle()
    with record_requests(home) as restarted, start() as again:
        again.until_status("OutOfSync", "idle")
        again.until_status()
        with record_requests(home) as at_rest:
            again.push(repo.url)
            again.until_idle()
    assert restarted.writes_except_leases == []
    assert [each for each in at_rest.all if each.resource != "leases"] == []


def test_a_running_argo_cd_is_left_alone_until_it_is_scaled_down(argo, home, repo):
    repo.commit({"shop/a.yaml": config_map("a")})
    name = "argocd-application-controller"
    controller = replica_set(argo.namespace, name, {"app.kubernetes.io/name": name}) | {"kind": "StatefulSet"}
    argo.store(controller, application("shop", repo.url, argo.namespace, **AUTOMATED))
    with record_requests(home) as made:
        assert argo.cede("diff").exit_code == 1
        refused = argo.cede("sync")
    assert (refused.exit_code, "Argo CD is running" in refused.stderr, made.writes) == (2, True, [])
    with Agent(home, argo.state, *argo.flags) as agent:
        agent.logged("Argo CD is running")
        agent.until_idle()
        assert (argo.has("a"), argo.status("shop")) == (False, None)
        argo.store(controller | {"spec": controller["spec"] | {"replicas": 0}})
        agent.until(lambda: argo.status("shop", "sync", "status") == "Synced")


def test_children_and_generated_apps_that_are_stored_too_are_one_app_each(argo, home, repo):
    child = application("child", repo.url, argo.namespace, **AUTOMATED)
    made = application("made", repo.url, argo.namespace, **AUTOMATED)
    repo.commit({"root/a.yaml": child, "child/a.yaml": config_map("a"), "made/b.yaml": config_map("b")})
    template = {"metadata": {"name": "{{name}}"}, "spec": made["spec"]}
    generators = [{"list": {"elements": [{"name": "made"}]}}]
    argo.store(argo_object("ApplicationSet", "set", {"generators": generators, "template": template}))
    uid = home.cluster.get(ObjectKey("argoproj.io", "ApplicationSet", argo.namespace, "set"))["metadata"][
        "uid"
    ]
    owner = {"apiVersion": made["apiVersion"], "kind": "ApplicationSet", "name": "set", "uid": uid}
    made["metadata"]["ownerReferences"] = [owner]
    argo.store(child, made, application("root", repo.url, argo.namespace, **AUTOMATED))
    with Agent(home, argo.state, *argo.flags) as agent:
        agent.until(
            lambda: all(argo.status(x, "sync", "status") == "Synced" for x in ("child", "made", "root"))
        )
        child["spec"]["source"]["path"] = "moved"
        repo.commit({"root/a.yaml": child, "moved/c.yaml": [config_map("a"), config_map("c")]})
        agent.push(repo.url)
        agent.until(lambda: argo.has("c"))
        agent.until_status(app="child")
    diff = argo.cede("diff", "child", "made", "-o", "json")
    assert (diff.exit_code, [each["name"] for each in diff.json["apps"]]) == (0, ["child", "made"]), (
        diff.output
    )


def test_a_cluster_secret_leads_to_the_second_cluster_and_may_be_mended(argo, home, sandbox, namespace, repo):
    subject = {"kind": "ServiceAccount", "name": "deployer", "namespace": namespace}
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"}
    binding = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "roleRef": role}
    sandbox.cluster.create(
        {
            "apiVersion": "v1",
            "kind": "ServiceAccount",
            "metadata": {"name": "deployer", "namespace": namespace},
        }
    )
    sandbox.cluster.create(binding | {"metadata": {"name": namespace}, "subjects": [subject]})
    token = sandbox.service_account_token(namespace, "deployer")
    far = yaml.safe_load(sandbox.kubeconfig.read_text())["clusters"][0]["cluster"]
    file = far.get("certificate-authority")
    tls = {
        "caData": base64.b64encode(Path(file).read_bytes()).decode()
        if file
        else far["certificate-authority-data"]
    }
    repo.commit({f"{name}/a.yaml": config_map(name) for name in ("named", "addressed")})
    argo.store(
        cluster_secret("far", far["server"], bearerToken="hunter2", tlsClientConfig=tls),
        application("named", repo.url, destination={"name": "far", "namespace": namespace}, **AUTOMATED),
        application("addressed", repo.url, destination={"server": far["server"], "namespace": namespace}),
    )
    with Agent(home, argo.state, *argo.flags) as agent:
        failed = agent.until(lambda: argo.status("named", "conditions"))
        argo.store(cluster_secret("far", far["server"], bearerToken=token, tlsClientConfig=tls))
        agent.until(lambda: argo.status("named", "sync", "status") == "Synced")
    synced = argo.cede("sync", "addressed")
    assert synced.exit_code == 0, synced.output
    assert {x["metadata"]["name"] for x in sandbox.cluster.list("", "ConfigMap", namespace)} >= {
        "named",
        "addressed",
    }
    assert not [word for word in (token, "hunter2") if word in f"{failed}{agent.output}{synced.output}"]


def test_the_doctor_lists_the_stored_apps_and_a_broken_one_hides_none(argo, repo):
    assert "no Application found" in argo.cede("doctor", "--migration").stderr
    repo.commit({"shop/a.yaml": config_map("a")})
    argo.store(application("broken", repo.url, destination={}), application("shop", repo.url, argo.namespace))
    outcome = argo.cede("doctor", "--migration", "-o", "json")
    verdicts = {app["name"]: app["verdict"] for app in outcome.json["apps"]}
    assert (outcome.exit_code, verdicts) == (1, {"broken": "blocked", "shop": "ready with a difference"})
    assert not argo.has("a") and argo.status("shop") is None
