"""With the real Helm, and chart repositories on loopback."""

import hashlib
import json
import subprocess

import pytest

from cede.agent.sources.renderer import Capabilities
from cede.config.files.reading import read_manifests
from tests.agent.sources.apps import app, app_of, config_map, failure, names, traceback_of
from tests.support.gitrepo import GitRepo
from tests.support.remotes import WebServer

pytestmark = pytest.mark.usefixtures("helm")

ECHO = """\
apiVersion: v1
kind: Echo
metadata: {name: "{{ .Release.Name }}-{{ .Chart.Name }}", namespace: "{{ .Release.Namespace }}"}
values: {{ toJson .Values }}
cluster: [{{ quote .Capabilities.KubeVersion.Version }}, {{ .Capabilities.APIVersions.Has "x.test/v1" }}]
"""


def chart(folder="chart", version="1.0.0", more=""):
    return {
        f"{folder}/Chart.yaml": f"apiVersion: v2\nname: {folder}\nversion: {version}\n{more}",
        f"{folder}/templates/echo.yaml": ECHO,
    }


def echoed(renderer, application, **options):
    return renderer.render(application, **options).documents[-1].manifest


def run(*command):
    return subprocess.run(command, check=True, capture_output=True, timeout=60).stdout


def test_a_new_chart_renders_as_helm_renders_it(renderer, repo, helm):
    run(helm, "create", repo.path / "web")
    repo.commit()
    expected = read_manifests(run(helm, "template", "shop", repo.path / "web", "-n", "prod"), "helm")
    rendering = renderer.render(app(repo.url, path="web"))
    assert [each.manifest for each in rendering.documents] == [each.manifest for each in expected.documents]
    assert "web/templates/deployment.yaml" in [str(each.origin) for each in rendering.documents]


def test_values_take_argo_cds_precedence(renderer, repo):
    def level(name, keys):
        return dict.fromkeys(keys, name)

    files = {
        "chart/values.yaml": level("chart", "abcdefgh"),
        "chart/one,1.yaml": level("one", "bcdefgh"),
        "envs/prod.yaml": level("two", "cdefgh"),
        "chart/text": "file",
    }
    repo.commit(chart() | files)
    options = {
        "valueFiles": ["one,1.yaml", "/envs/$ARGOCD_APP_NAMESPACE.yaml", "absent.yaml"],
        "ignoreMissingValueFiles": True,
        "values": "a: discarded",
        "valuesObject": level("089", "defgh"),
        "parameters": [
            {"name": "e", "value": "x,y=$ARGOCD_APP_NAME"},
            {"name": "f", "value": "1", "forceString": True},
            {"name": "g", "value": "{1,2}"},
        ],
        "fileParameters": [{"name": "h", "path": "text"}],
        "releaseName": "release",
        "namespace": "other",
    }
    manifest = echoed(renderer, app(repo.url, path="chart", helm=options))
    expected = ["chart", "one", "two", "089", "x,y=shop", "1", [1, 2], "file"]
    assert manifest["values"] == dict(zip("abcdefgh", expected, strict=True))
    assert manifest["metadata"] == {"name": "release-chart", "namespace": "other"}


@pytest.mark.parametrize(
    ("files", "last"),
    [
        (["v/*.yaml"], "b"),
        (["v/**/*.yaml"], "c"),
        (["v/b.yaml", "v/*.yaml"], "a"),
        (["v/a.yaml", "v/?.yaml"], "b"),
    ],
)
def test_values_files_may_be_globs(renderer, repo, files, last):
    repo.commit(chart() | {f"chart/v/{path}.yaml": {"last": path[-1]} for path in ("a", "b", "deep/c")})
    assert echoed(renderer, app(repo.url, path="chart", helm={"valueFiles": files}))["values"] == {
        "last": last
    }


def test_the_cluster_is_asked_only_for_what_is_not_given(renderer, repo):
    repo.commit(chart(more="kubeVersion: '>=1.20.0'"))
    cluster = Capabilities("v1.30.2-eks-1", ("x.test/v1",))
    manifest = echoed(renderer, app(repo.url, path="chart"), capabilities=lambda: cluster)
    assert manifest["cluster"] == ["v1.30.2", True]
    given = app(repo.url, path="chart", helm={"kubeVersion": "1.25.0", "apiVersions": ["y.test/v1"]})
    assert echoed(renderer, given, capabilities=pytest.fail)["cluster"] == ["v1.25.0", False]


def test_crds_tests_and_the_schema_can_be_skipped(renderer, repo):
    test = config_map("test")
    test["metadata"]["annotations"] = {"helm.sh/hook": "test"}
    repo.commit(chart() | {"chart/crds/a.yaml": config_map("crd"), "chart/templates/t.yaml": test})
    assert names(renderer.render(app(repo.url, path="chart"))) == ["crd", "shop-chart", "test"]
    repo.commit({"chart/values.schema.json": '{"required": ["needed"]}'})
    assert "needed" in failure(renderer, app(repo.url, path="chart"))
    options = {"skipCrds": True, "skipTests": True, "skipSchemaValidation": True}
    assert names(renderer.render(app(repo.url, path="chart", helm=options))) == ["shop-chart"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"valueFiles": ["absent.yaml"]}, "there is no values file absent.yaml"),
        ({"valueFiles": ["../../x.yaml"], "ignoreMissingValueFiles": True}, "outside the repository"),
        ({"valueFiles": ["../../*.yaml"]}, "outside the repository"),
        ({"valueFiles": ["file:///x.yaml"]}, "cannot come from file://"),
        ({"fileParameters": [{"name": "a", "path": "../../x"}]}, "outside the repository"),
        ({"fileParameters": [{"name": "a=/x,b", "path": "Chart.yaml"}]}, "may not hold"),
        ({"releaseName": "--version"}, "release name"),
        ({"releaseName": '{{ env "USER" }}'}, "release name"),
        ({"values": "a: [b"}, "helm.values"),
    ],
)
def test_bad_options_are_refused(renderer, repo, options, message):
    repo.commit(chart())
    assert message in failure(renderer, app(repo.url, path="chart", helm=options))


def test_a_chart_cannot_reach_files_outside_the_repository(renderer, repo, tmp_path):
    outside = GitRepo(tmp_path / "outside")
    outside.commit(chart("lib"))
    dependency = f"dependencies: [{{name: lib, version: 1.0.0, repository: 'file://{outside.path}/lib'}}]"
    repo.commit(chart(more=dependency))
    assert "outside the repository" in failure(renderer, app(repo.url, path="chart"))


@pytest.mark.parametrize(
    "template",
    [
        "{{ fail .Values.password }}",
        "{{ .Values.password.x }}",
        "{{ range .Values.password }}{{ end }}",
        "kind: Secret\nstringData: {a: *{{ .Values.password }}}",
        "{{ .Values.password }}",
    ],
)
def test_no_error_quotes_a_value(renderer, repo, template):
    repo.commit(chart() | {"chart/templates/bad.yaml": template})
    shown = traceback_of(
        renderer, app(repo.url, path="chart", helm={"valuesObject": {"password": "hunter2"}})
    )
    assert "templates/bad.yaml" in shown
    assert "hunter2" not in shown


@pytest.fixture
def charts(tmp_path, helm, certificate):
    work = GitRepo(tmp_path / "charts")
    for version in ("1.2.0", "1.10.0", "2.0.0"):
        work.commit(chart("web", version) | {"web/big.yaml": "size: big"})
        run(helm, "package", work.path / "web", "--destination", work.path)
    run(helm, "repo", "index", work.path)
    with WebServer(work.path, certificate) as server:
        yield server


def test_a_chart_from_a_repository_takes_values_from_git(renderer, repo, charts):
    sha = repo.commit({"prod/values.yaml": "colour: red", "a.yaml": config_map("unrendered")})
    helm = {"valueFiles": ["big.yaml", "$values/prod/values.yaml"]}
    application = app_of(
        {"repoURL": charts.url, "chart": "web", "targetRevision": "1.*", "helm": helm},
        {"repoURL": repo.url, "ref": "values"},
    )
    rendering = renderer.render(application)
    assert (names(rendering), rendering.revision) == (["shop-web"], f"1.10.0,{sha}")
    assert rendering.documents[0].manifest["values"] == {"size": "big", "colour": "red"}
    repo.write("prod/values.yaml", "colour: blue")
    assert echoed(renderer, application, local=repo.path)["values"]["colour"] == "blue"


def test_a_chart_repository_takes_a_login_and_explains_failures(renderer, charts, monkeypatch):
    charts.login = "me:hunter2"
    pinned = app(charts.url, chart="web", targetRevision="1.2.0")
    assert "401" in failure(renderer, pinned)
    shown = traceback_of(renderer, app(f"https://you:hunter2@{charts.host}", chart="web", targetRevision="*"))
    assert "401" in shown
    assert "hunter2" not in shown
    monkeypatch.setenv("CEDE_HELM_USERNAME", "me")
    monkeypatch.setenv("CEDE_HELM_PASSWORD", "hunter2")
    assert "web-9" in failure(renderer, app(charts.url, chart="web", targetRevision="9.0.0"))
    assert "not a chart's name" in failure(renderer, app(charts.url, chart="--help", targetRevision="*"))
    assert renderer.render(pinned).revision == "1.2.0"
    charts.paths.clear()
    assert (renderer.render(pinned).revision, charts.paths) == ("1.2.0", [])


def test_dependencies_and_remote_values_are_fetched(renderer, repo, charts):
    more = f"""dependencies:
      - {{name: lib, version: 1.0.0, repository: "file://../lib"}}
      - {{name: web, version: "~1.2", repository: "{charts.url}"}}"""
    repo.commit(chart(more=more) | chart("lib"))
    rendering = renderer.render(
        app(repo.url, path="chart", helm={"valueFiles": [f"{charts.url}/web/big.yaml"]})
    )
    assert names(rendering) == ["shop-lib", "shop-web", "shop-chart"]
    assert rendering.documents[-1].manifest["values"]["size"] == "big"


def test_a_login_follows_the_index_to_another_host_only_on_request(renderer, charts, helm, certificate):
    with WebServer(charts.root, certificate, login="me:hunter2") as archives:
        run(helm, "repo", "index", charts.root, "--url", archives.url)
        url = f"https://me:hunter2@{charts.host}"
        assert "401" in failure(renderer, app(url, chart="web", targetRevision="*"))
        assert archives.logins == set()
        allowed = app(url, chart="web", targetRevision="*", helm={"passCredentials": True})
        assert renderer.render(allowed).revision == "2.0.0"


def test_a_chart_from_a_registry(renderer, certificate, charts):
    """The registry is a stand-in: static files at the paths of the OCI distribution API."""

    def blob(media_type, data, folder="blobs"):
        digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
        files.write(f"v2/team/web/{folder}/{digest}", data)
        return {"mediaType": media_type, "digest": digest, "size": len(data)}

    files, helm_type = GitRepo(charts.root), "application/vnd.cncf.helm"
    manifest = {
        "schemaVersion": 2,
        "config": blob(f"{helm_type}.config.v1+json", b'{"name": "web", "version": "1.10.0"}'),
        "layers": [
            blob(f"{helm_type}.chart.content.v1.tar+gzip", (charts.root / "web-1.10.0.tgz").read_bytes())
        ],
    }
    stored = blob("application/vnd.oci.image.manifest.v1+json", json.dumps(manifest).encode(), "manifests")
    files.write("v2/team/web/manifests/1.10.0", json.dumps(manifest))
    files.write("v2/team/web/tags/list", '{"tags": ["1.2.0", "1.10.0", "2.0.0"]}')
    headers = {"Content-Type": stored["mediaType"], "Docker-Content-Digest": stored["digest"]}
    serve = charts.answer

    def answer(request, body):
        status, _, content = serve(request, body)
        return status, headers if "/manifests/" in request.path else {}, content

    charts.answer = answer
    rendering = renderer.render(app(f"{charts.host}/team", chart="web", targetRevision="1.*"))
    assert (names(rendering), rendering.revision) == (["shop-web"], "1.10.0")
