"""Mistakes give a short, specific error and exit code 2, with nothing written."""

import pytest
import yaml

from tests.support.access import READ, kubeconfig_with
from tests.support.apps import config_map, secret

STATE = {
    "apiGroups": ["", "coordination.k8s.io"],
    "resources": ["configmaps", "leases", "namespaces"],
    "verbs": ["*"],
}


def assert_refused(cede, requests, arguments, *words, commands=("diff", "sync")):
    for command in commands:
        with requests() as made:
            outcome = cede(command, *arguments)
        assert (outcome.exit_code, outcome.stdout, made.writes) == (2, "", []), outcome.output
        assert len(outcome.stderr.splitlines()) <= 2, outcome.stderr
        assert all(word in outcome.stderr for word in words), outcome.stderr


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--repo", "/nonexistent/repo.git"], ["/nonexistent/repo.git"]),
        (["--repo", "http://user:hunter2@127.0.0.1:1/shop.git"], ["http://127.0.0.1:1/shop.git"]),
        (["--revision", "mian"], ["mian"]),
        (["--path", "depoly"], ["depoly", "deploy"]),
        (["--path", "broken"], ["broken/app.yaml:4"]),
    ],
    ids=["a wrong path to the repository", "a wrong URL", "a wrong revision", "a wrong path", "broken YAML"],
)
def test_a_mistake_in_the_source(cede, repo, requests, namespace, flags, words):
    repo.commit(
        {
            "deploy/a.yaml": config_map(),
            "broken/app.yaml": "apiVersion: v1\nkind: ConfigMap\nmetadata:\n\tname: a\n",
        }
    )
    assert_refused(cede, requests, ["--repo", repo.url, "--path", "deploy", "-n", namespace, *flags], *words)


def test_an_unreachable_cluster(app, requests, sandbox):
    app.commit(config_map())
    dead = sandbox.kubeconfig_for(sandbox.token, server="https://127.0.0.1:1")
    assert_refused(
        app.cede, requests, [*app.flags, "--kubeconfig", dead], "https://127.0.0.1:1", "cannot reach"
    )


def test_rejected_credentials(app, requests, sandbox):
    app.commit(config_map())
    arguments = [*app.flags, "--kubeconfig", sandbox.kubeconfig_for("wrong")]
    assert_refused(app.cede, requests, arguments, "rejected the credentials")


def test_no_permissions_at_all(app, requests, sandbox):
    app.commit(config_map())
    assert_refused(
        app.cede, requests, [*app.flags, "--kubeconfig", kubeconfig_with(sandbox)], "cannot get", "configmaps"
    )


@pytest.mark.parametrize(
    ("rules", "missing"), [([READ], "create configmaps"), ([READ, STATE], "create secrets")]
)
def test_missing_permissions_are_found_before_the_first_write(app, requests, sandbox, rules, missing):
    app.commit(config_map(), secret(a="1"))
    arguments = [*app.flags, "--kubeconfig", kubeconfig_with(sandbox, *rules)]
    assert_refused(app.cede, requests, arguments, missing, commands=["sync"])


def test_flags_that_contradict_each_other(cede, tmp_path):
    file = tmp_path / "app.yaml"
    file.write_text(yaml.safe_dump(config_map()))
    assert "Say which apps" in cede("sync").stderr
    assert "not both" in cede("sync", "-f", file, "--repo", ".").stderr
    assert "--path goes with --repo" in cede("sync", "-f", file, "--path", "a").stderr
    assert "use --repo" in cede("sync", "-f", file).stderr
