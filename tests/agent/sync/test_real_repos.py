"""Other people's manifests sync as they are, and then cost nothing."""

import shutil
import subprocess

import pytest

from cede.agent.sandbox.binaries import find_binary
from tests.support.apps import container
from tests.support.rollouts import deployment, service


def copy_in(app, folder):
    shutil.copytree(folder, app.repo.path / app.path, copy_function=shutil.copyfile)
    (app.repo.path / app.path).chmod(0o755)
    app.repo.commit()


@pytest.fixture
def tools(monkeypatch):
    for name in ("helm", "kustomize"):
        monkeypatch.setenv(f"CEDE_{name.upper()}", str(find_binary(name)))


def test_the_online_boutique(app, shared):
    copy_in(app, shared / "corpus/online-boutique")
    created = app.sync("-o", "json").json["apps"][0]["objects"]
    assert len(created) > 35
    app.assert_converged()


def test_the_istio_example_syncs_and_runs_a_canary_to_its_end(app, shared, promises):
    copy_in(app, shared / "corpus/rollouts/getting-started/istio")
    app.sync("--wait")
    app.assert_converged()
    names = ("rollouts-demo-vsvc1", "rollouts-demo-vsvc2")
    resting = [app.get("VirtualService", name)["spec"] for name in names]
    file = app.repo.path / "deploy/rollout.yaml"
    app.repo.commit({"deploy/rollout.yaml": file.read_text().replace(":blue", ":yellow")})
    app.sync("--wait")
    for name in names:
        spec = app.get("VirtualService", name)["spec"]
        assert [[each["weight"] for each in spec[section][0]["route"]] for section in ("http", "tls")] == [
            [95, 5],
            [95, 5],
        ]
    app.assert_converged()
    app.rollout("promote", "--timeout", "20s", name="rollouts-demo")
    assert [app.get("VirtualService", name)["spec"] for name in names] == resting
    status = app.get("Rollout", "rollouts-demo")["status"]
    assert (status["phase"], status["stableRS"]) == ("Healthy", status["currentPodHash"])
    app.assert_converged()


def test_a_kustomize_overlay(app, tools):
    overlay = {
        "resources": ["../base"],
        "namePrefix": "prod-",
        "images": [{"name": "app", "newTag": "2"}],
        "configMapGenerator": [{"name": "settings", "literals": ["a=1"]}],
    }
    base = {
        "base/kustomization.yaml": {"resources": ["app.yaml"]},
        "base/app.yaml": [deployment(replicas=0), service("web")],
    }
    app.repo.commit(base | {"deploy/kustomization.yaml": overlay})
    app.sync()
    assert container(app.get("Deployment", "prod-web"))["image"] == "app:2"
    app.assert_converged()


def test_a_chart_from_helm_create(app, tools):
    subprocess.run(
        [find_binary("helm"), "create", app.repo.path / "deploy"], check=True, capture_output=True, timeout=60
    )
    app.repo.commit()
    app.configure(
        source={"repoURL": app.repo.url, "path": "deploy", "helm": {"valuesObject": {"replicaCount": 0}}}
    )
    assert "3 created" in app.sync().stdout
    assert app.get("Deployment", "shop-deploy")["spec"]["replicas"] == 0
    app.assert_converged()
