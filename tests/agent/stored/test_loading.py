"""What is made of the objects in Argo CD's namespace, with no cluster."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from cede.agent.apps.loading import load_apps
from cede.agent.apps.registry import Registry
from cede.agent.apps.stored.rivals import find_rivals
from cede.agent.apps.workspace import Workspace
from cede.agent.kube.clock import timestamp
from cede.agent.kube.transport import Request
from cede.config.errors import CedeError
from cede.config.names import CONTROLLER_MANAGER
from cede.config.settings import Settings
from tests.agent.stored.samples import application, argo_object, argo_secret, cluster_secret, documents
from tests.support.apps import config_map

ANYWHERE = [{"server": "*", "namespace": "*"}]


def loaded(*manifests):
    return load_apps([], stored=documents(*manifests))


def outcomes(*manifests):
    """By app: the names of its objects, or its error."""
    given = loaded(*manifests)
    with Workspace(Settings(), offline=True, installation=given.installation) as workspace:
        registry = Registry(workspace)
        registry.give(given.apps, given.projects)
        entries = [registry.apps[app.name] for app in registry.select()]
        return {x.app.name: str(x.error or [key.name for key in x.current.desired.objects]) for x in entries}


def test_a_broken_application_or_project_stops_only_its_own_apps(repo):
    repo.commit({f"{name}/a.yaml": config_map(name) for name in ("good", "bound", "scoped")})
    found = outcomes(
        argo_secret("repository", "no-url"),
        argo_secret("repository", url=repo.url, project="broken"),
        argo_secret("repository", "other", url=repo.url, project="own"),
        argo_object("AppProject", "broken", {"syncWindows": [{"kind": "deny", "schedule": "never"}]}),
        argo_object("AppProject", "own", {"destinations": ANYWHERE}),
        application("good", repo.url),
        application("scoped", repo.url, project="own"),
        application("bound", repo.url, project="broken"),
        application("stray", repo.url, project="absent"),
        application("going", repo.url, metadata={"deletionTimestamp": timestamp(0)}),
        application("hydrated", sourceHydrator={}),
    )
    assert (found["good"], found["scoped"]) == ("['good']", "['scoped']")
    assert "the project broken does not permit this repository" in found["bound"]
    assert "there is no AppProject absent" in found["stray"]
    assert "being deleted" in found["going"]
    assert "source hydrator" in found["hydrated"]


def test_a_path_must_be_the_root_of_a_repository_outside_the_cache(repo, cache_dir, monkeypatch):
    repo.commit({"a/a.yaml": config_map("a")})
    monkeypatch.chdir(repo.path.parent)
    assert outcomes(application("a", str(repo.path))) == {"a": "['a']"}
    for url in ("repo", "./repo", "~", str(repo.path / "a"), repo.path.parent.as_uri()):
        assert "no path on cede's disk" in outcomes(application("a", url))["a"], url
    (mirror,) = cache_dir.glob("git/*.git")
    assert "cede's own cache" in outcomes(application("a", mirror.as_uri()))["a"]


def tracked(parent, name):
    return {
        "annotations": {"argocd.argoproj.io/tracking-id": f"{parent}:argoproj.io/Application:argocd/{name}"}
    }


@pytest.mark.parametrize(
    "mark", [{}, tracked("root", "child"), {"labels": {"app.kubernetes.io/instance": "root"}}]
)
def test_a_child_that_is_stored_too_is_one_app_as_git_has_it(repo, mark):
    newer = application("child", source={"repoURL": repo.url, "path": "new"})
    repo.commit({"root/a.yaml": newer, "child/a.yaml": config_map("old"), "new/a.yaml": config_map("new")})
    found = outcomes(application("child", repo.url, metadata=mark), application("root", repo.url))
    assert found == {"root": "[]", "child": "['new']"}


def test_apps_that_track_themselves_or_each_other_are_kept():
    pairs = {"a": "a", "b": "c", "c": "b", "d": "absent", "e": "a"}
    given = loaded(*(application(name, metadata=tracked(parent, name)) for name, parent in pairs.items()))
    assert [app.name for app in given.apps] == ["a", "b", "c", "d"]


def test_a_program_that_the_operator_allows_logs_in():
    class Echo(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"login": self.headers["Authorization"]}).encode())

    plugin = {"command": "echo", "args": [json.dumps({"status": {"token": "printed"}})]}
    with HTTPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        far = cluster_secret("far", f"http://127.0.0.1:{server.server_port}", execProviderConfig=plugin)
        given = loaded(far, application("a", destination={"name": "far"}))
        with Workspace(Settings(cluster_commands=("echo",)), installation=given.installation) as workspace:
            answer = workspace.target(given.apps[0]).cluster.call(Request("GET", "/version", "far"))
    assert answer == {"login": "Bearer printed"}


def test_the_context_that_apps_are_read_from_does_not_become_their_destination():
    far = cluster_secret("far", "https://127.0.0.1:1")
    given = loaded(far, application("a", destination={"name": "far"}))
    with Workspace(Settings(context="home"), installation=given.installation) as workspace:
        assert workspace.target(given.apps[0]).cluster.context.server == "https://127.0.0.1:1"


def test_clusters_are_those_of_the_secrets_and_cedes_own():
    far, own = (
        cluster_secret("far", "https://far.test/"),
        cluster_secret("own", "https://kubernetes.default.svc"),
    )
    off = config_map("argocd-cm", **{"cluster.inClusterEnabled": "false"})
    for given, names in (
        ([far], ["far", "in-cluster"]),
        ([far, own], ["far", "own"]),
        ([far, own, off], ["far"]),
    ):
        assert [each.name for each in loaded(*given).installation.clusters()] == names


@pytest.mark.parametrize(
    ("config", "allowed", "words"),
    [
        ({"execProviderConfig": {"command": "login"}}, (), "execProviderConfig runs a program"),
        ({"awsAuthConfig": {"clusterName": "hunter2"}}, ("login",), "awsAuthConfig runs a program"),
        (
            {"execProviderConfig": {"command": "login", "env": {"PATH": "hunter2"}}},
            ("login",),
            "may not set PATH",
        ),
        ({"bearerToken": "hunter2\nx"}, (), "is not a token"),
        ({"tlsClientConfig": {"keyData": "hunter2!"}}, (), "is not base64"),
    ],
)
def test_a_cluster_secret_is_refused_by_name_and_never_quoted(config, allowed, words):
    given = loaded(
        cluster_secret("far", "https://127.0.0.1:1", **config), application("a", destination={"name": "far"})
    )
    workspace = Workspace(Settings(cluster_commands=allowed), installation=given.installation)
    with workspace, pytest.raises(CedeError, match=words) as caught:
        workspace.target(given.apps[0])
    assert "hunter2" not in f"{caught.value} {given!r}"


@pytest.mark.parametrize(
    ("manager", "age", "replicas", "held"),
    [
        ("argocd-application-controller", 60, None, True),
        ("argocd-application-controller", 601, None, False),
        ("argocd-application-controller", 60, 0, False),
        ("argocd-application-controller", 9000, 1, True),
        (CONTROLLER_MANAGER, 60, None, False),
    ],
)
def test_argo_cd_shows_itself_by_its_controller_or_its_recent_writes(manager, age, replicas, held):
    entry = {
        "manager": manager,
        "fieldsV1": {"f:status": {"f:reconciledAt": {}}},
    }
    live = application("a", metadata={"managedFields": [entry]}) | {"status": {"reconciledAt": timestamp(0)}}
    controller = {"apiVersion": "apps/v1", "kind": "StatefulSet", "spec": {"replicas": replicas}}
    rivals = find_rivals([live] if replicas is None else [live, controller], age)
    assert bool(rivals.reason(loaded(application("a")).apps[0])) == held
