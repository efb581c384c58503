"""What Argo CD and its tools write or accept, cede runs: with a note where it is doubtful."""

import json

import pytest
import yaml

from cede.agent.apps.loading import load_apps
from cede.config.apps.projects import parse_project
from cede.config.apps.source import Helm, HelmParameter, Source, with_overrides
from cede.config.apps.windows import parse_windows
from cede.config.errors import ConfigError, UnsupportedError
from cede.config.manifest import Document, Origin
from tests.config.test_application import TEXT, parse


@pytest.mark.parametrize(
    ("written", "proper"),
    {
        "    helm: {parameters: [{name: a, forcestring: true}]}": "forceString",
        "    targetrevision: v1": "targetRevision",
        "    Directory: {recurse: true, jsonnet: {libs: [], tlas: []}}": "directory",
        "    chart: web\n    TargetRevision: v1": "targetRevision",
        "  syncPolicy: {automated: {selfheal: true}}": "selfHeal",
        "  ignoreDifferences: [{kind: A, JSONPointers: [/a]}]": "jsonPointers",
    }.items(),
)
def test_keys_are_read_in_any_case(written, proper):
    at = written.lower().index(proper.lower())
    app, expected = parse(written), parse(written[:at] + proper + written[at + len(proper) :])
    for field in ("sources", "automated", "ignore_rules"):
        assert getattr(app, field) == getattr(expected, field)
    (note,) = app.notes
    assert f"read as `{proper}`" in note


@pytest.mark.parametrize("more", ["    Plugin: {}", "    PLUGIN: {name: a}"])
def test_what_is_not_supported_is_refused_in_any_case(more):
    with pytest.raises(UnsupportedError):
        parse(more)


@pytest.mark.parametrize(
    "more",
    [
        "  ignoreDifferences: [{kind: A}]",
        "  syncPolicy: {syncOptions: [CreateNamespace=True]}",
        "  syncPolicy: {syncOptions: [Replace]}",
    ],
)
def test_what_argo_cd_passes_over_is_noted(more):
    app = parse(more)
    assert (app.ignore_rules, app.options.create_namespace, app.options.replace) == ((), False, False)
    (note,) = app.notes
    assert "has no effect" in note


def test_a_project_confines_in_any_case():
    window = {"Kind": "deny", "schedule": "0 0 * * *", "duration": "1h"}
    spec = {"sourcerepos": ["a"], "SignatureKeys": [{"keyID": "A"}], "syncwindows": [window]}
    document = Document({"kind": "AppProject", "metadata": {"name": "p"}, "spec": spec}, Origin("p.yaml"))
    project = parse_project(document)
    assert (project.permits_source("a"), project.refused, len(project.notes)) == (True, ("signatureKeys",), 3)
    assert [each.written.kind for each in parse_windows(document)] == ["deny"]


def test_an_override_file_is_read_as_go_reads_it():
    source = Source("url", path="app", helm=Helm(release_name="web", values_object={"a": 1}))
    helm = {"parameters": [{"name": "tag", "value": "1", "forcestring": True}], "valuesObject": {"A": 2}}
    notes = []
    merged = with_overrides(source, {"Helm": helm, "path": "other", "novel": 1}, "override.yaml", notes)
    parameters = (HelmParameter("tag", "1", force_string=True),)
    expected = Helm(release_name="web", values_object={"a": 1, "A": 2}, parameters=parameters)
    assert merged == Source("url", path="app", helm=expected)
    assert [note.split(": ")[1:3] for note in notes] == [[key, "has no effect"] for key in ("path", "novel")]


APPS = [yaml.safe_load(TEXT) | {"metadata": {"name": name, "creationTimestamp": None}} for name in "ab"]


@pytest.mark.parametrize("dump", [yaml.safe_dump, json.dumps])
@pytest.mark.parametrize(
    "tree", [APPS, {"apiVersion": "v1", "kind": "List", "items": APPS}], ids=["bare", "List"]
)
def test_a_list_of_applications(tmp_path, tree, dump):
    (file := tmp_path / "apps.yaml").write_text(dump(tree))
    for path in (file, tmp_path):
        assert [app.name for app in load_apps([path]).apps] == ["a", "b"]


@pytest.mark.parametrize("number", [0, 1])
def test_a_mistake_in_a_bare_list_has_its_line(tmp_path, number):
    broken = [app | {"spec": app["spec"] | {"oops": 1}} if app is APPS[number] else app for app in APPS]
    (file := tmp_path / "apps.yaml").write_text(text := yaml.safe_dump(broken))
    with pytest.raises(
        ConfigError, match=f"apps.yaml:{text.splitlines().index('    oops: 1') + 1}: spec.oops"
    ):
        raise load_apps([file]).apps[-1].refusal.error()
