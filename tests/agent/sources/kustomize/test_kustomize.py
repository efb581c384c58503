"""With the real Kustomize."""

import pytest

from cede.agent.sources.renderer import Capabilities, Renderer
from cede.config.manifest import Origin
from tests.agent.sources.apps import app, config_map, failure, names, traceback_of
from tests.support.gitrepo import GitRepo
from tests.support.remotes import GitServer

pytestmark = pytest.mark.usefixtures("kustomize")

DEPLOYMENT = """\
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
        - {name: web, image: "web:1", env: [{name: A, value: "089"}, {name: B, value: "12345e7"}]}
      volumes:
        - {name: a, configMap: {name: a, defaultMode: 0644}}
        - {name: b, configMap: {name: b, defaultMode: 0o644}}
"""
OVERLAY = {
    "base/kustomization.yaml": "resources: [web.yaml]",
    "base/web.yaml": DEPLOYMENT,
    "prod/kustomization.yaml": "resources: [../base]\nnamePrefix: prod-\n",
    "extra/kustomization.yaml": "apiVersion: kustomize.config.k8s.io/v1alpha1\nkind: Component\n"
    "resources: [a.yaml]",
    "extra/a.yaml": config_map("extra"),
}


def test_an_overlay_is_detected_and_keeps_its_values(renderer, repo):
    repo.commit(OVERLAY | {"prod/Chart.yaml": "name: loses"})
    (document,) = renderer.render(app(repo.url, path="prod"), capabilities=pytest.fail).documents
    pod = document.manifest["spec"]["template"]["spec"]
    assert (document.manifest["metadata"], document.origin) == (
        {"name": "prod-web"},
        Origin("prod/kustomization.yaml"),
    )
    assert [each["value"] for each in pod["containers"][0]["env"]] == ["089", "12345e7"]
    assert [each["configMap"]["defaultMode"] for each in pod["volumes"]] == [420, 420]


def test_every_override_is_applied_and_the_working_tree_is_untouched(renderer, repo):
    repo.commit(OVERLAY)
    note = '"quoted", a:b $ARGOCD_APP_NAME $$ $HOME'
    options = {
        "namePrefix": "a-",
        "nameSuffix": "-z",
        "namespace": "other",
        "images": ["web=reg/web:$ARGOCD_APP_REVISION_SHORT"],
        "replicas": [{"name": "web", "count": "3"}],
        "commonLabels": {"team": "${ARGOCD_APP_NAME}", "build": "089"},
        "labelWithoutSelector": True,
        "labelIncludeTemplates": True,
        "commonAnnotations": {"note": note},
        "commonAnnotationsEnvsubst": True,
        "patches": [
            {"target": {"kind": "Deployment"}, "patch": "- {op: add, path: /spec/paused, value: true}"}
        ],
        "components": ["../extra", "../absent"],
        "ignoreMissingComponents": True,
    }
    rendering = renderer.render(app(repo.url, path="prod", kustomize=options), local=repo.path)
    assert names(rendering) == ["a-extra-z", "a-web-z"]
    metadata, spec = (rendering.documents[1].manifest[key] for key in ("metadata", "spec"))
    assert metadata["namespace"] == "other"
    assert metadata["annotations"] == {"note": '"quoted", a:b shop $ '}
    assert spec["template"]["metadata"]["labels"] == {"app": "web", "team": "shop", "build": "089"}
    assert spec["selector"]["matchLabels"] == {"app": "web"}
    assert (spec["replicas"], spec["paused"]) == (3, True)
    assert spec["template"]["spec"]["containers"][0]["image"] == "reg/web:local"
    assert repo.git("status", "--porcelain") == ""


def test_override_files_are_laid_over_the_source_in_order(renderer, repo):
    overrides = {
        "prod/.argocd-source.yaml": "kustomize: {images: ['web:2'], nameSuffix: -all}",
        "prod/.argocd-source-shop.yaml": "kustomize: {images: ['web:3']}",
        "prod/.argocd-source-other.yaml": "kustomize: {images: ['web:4']}",
    }
    repo.commit(OVERLAY | overrides)
    rendering = renderer.render(app(repo.url, path="prod", kustomize={"namePrefix": "a-"}))
    assert names(rendering) == ["a-web-all"]
    assert rendering.documents[0].manifest["spec"]["template"]["spec"]["containers"][0]["image"] == "web:3"


@pytest.mark.parametrize(
    "text",
    [
        "resources: ['{outside}']",
        "Resources: ['../../../../../../../..{outside}']",
        "resources: ['file://{outside}']",
        "components: ['{outside}']",
        "configMapGenerator: [{{name: a, files: ['k={outside}/a.yaml']}}]",
        "patches: [{{path: '{outside}/a.yaml'}}]",
    ],
)
def test_nothing_is_read_outside_the_repository(repo, cache_dir, tmp_path, text):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "kustomization.yaml").write_text("resources: [a.yaml]")
    (outside / "a.yaml").write_text(DEPLOYMENT)
    repo.commit(
        {"app/kustomization.yaml": "resources: [../b]", "b/kustomization.yml": text.format(outside=outside)}
    )
    renderer = Renderer(cache_dir, kustomize_options=["--load-restrictor", "LoadRestrictionsNone"])
    assert "outside the repository" in failure(renderer, app(repo.url, path="app"))
    renderer.close()


def test_errors_are_short_and_name_no_scratch_folder(renderer, repo, monkeypatch):
    repo.commit(OVERLAY)
    repo.commit({"base/web.yaml": None})
    message = failure(renderer, app(repo.url, path="prod"))
    assert message.startswith("prod/kustomization.yaml: kustomize failed: ")
    assert "base/web.yaml" in message
    assert "cede-render" not in message
    assert "no kustomization.yaml" in failure(renderer, app(repo.url, kustomize={"namePrefix": "a"}))
    monkeypatch.delenv("CEDE_KUSTOMIZE")
    monkeypatch.setattr("shutil.which", lambda name: None if name == "kustomize" else name)
    assert "needs kustomize" in failure(renderer, app(repo.url, path="prod"))


@pytest.mark.parametrize(
    "files",
    [
        {"s.yaml": "apiVersion: v1\nkind: Secret\nmetadata: {}\nstringData: {k: hunter2}\n"},
        {"s.yaml": "apiVersion: v1\nmetadata: {name: s}\nstringData: {k: hunter2}\n"},
        {"s.yaml": "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\nstringData: {k: *hunter2}\n"},
        {"kustomization.yaml": "secretGenerator: [{name: s, literals: [hunter2]}]"},
        {"kustomization.yaml": "secretGenerator: [{name: s, literals: [k=hunter2, k=hunter2]}]"},
        {"kustomization.yaml": "secretGenerator: [{name: s, envs: [e]}]", "e": b"k=hunter2\xff\n"},
        {"kustomization.yaml": "patches: [{patch: '{kind: Secret, stringData: {k: hunter2}}'}]"},
    ],
)
def test_no_error_quotes_a_secret(renderer, repo, files):
    repo.commit({"kustomization.yaml": "resources: [s.yaml]"} | files)
    shown = traceback_of(renderer, app(repo.url))
    assert "kustomize failed" in shown
    assert "hunter2" not in shown
    assert "104 117 110" not in shown  # As Go prints bytes.


@pytest.mark.usefixtures("helm")
def test_build_options_turn_on_helm(renderer, repo, cache_dir):
    repo.commit(
        {
            "kustomization.yaml": "helmCharts: [{name: c, releaseName: r}]",
            "charts/c/Chart.yaml": "apiVersion: v2\nname: c\nversion: 1.0.0",
            "charts/c/values.yaml": "a: 1",
            "charts/c/templates/a.yaml": "apiVersion: v1\nkind: ConfigMap\n"
            "metadata: {name: '{{ .Capabilities.KubeVersion }}'}",
        }
    )
    assert "--enable-helm" in failure(renderer, app(repo.url))
    with_helm = Renderer(cache_dir, kustomize_options=["--enable-helm"])
    rendering = with_helm.render(app(repo.url), capabilities=lambda: Capabilities("v1.29.1", ("a/v1",)))
    with_helm.close()
    assert names(rendering) == ["v1.29.1"]


def test_labels_reach_selectors_and_replace_others_only_by_force(renderer, repo):
    repo.commit(OVERLAY | {"prod/kustomization.yaml": "resources: [../base]\ncommonLabels: {team: a}"})
    options = {"commonLabels": {"team": "b"}}
    assert "already in kustomization" in failure(renderer, app(repo.url, path="prod", kustomize=options))
    forced = app(repo.url, path="prod", kustomize=options | {"forceCommonLabels": True})
    (document,) = renderer.render(forced).documents
    assert document.manifest["spec"]["selector"]["matchLabels"] == {"app": "web", "team": "b"}


def test_a_remote_base_is_fetched(renderer, repo, tmp_path, certificate):
    GitRepo(tmp_path / "bases.git").commit(OVERLAY)
    with GitServer(tmp_path, certificate) as server:
        repo.commit({"kustomization.yaml": f"resources: ['{server.url}/bases.git//prod?ref=main']"})
        assert names(renderer.render(app(repo.url))) == ["prod-web"]
    assert "kustomize failed" in failure(renderer, app(repo.url))
