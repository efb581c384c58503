import re
from pathlib import Path

import msgspec
import pytest

from cede.config.apps import source
from cede.config.apps.application import parse_application
from cede.config.apps.sync_options import SYNC_OPTIONS_ANNOTATION, options_for
from cede.config.apps.sync_policy import Automated, Retry
from cede.config.durations import format_duration, parse_duration
from cede.config.errors import ConfigError, UnsupportedError
from cede.config.files.reading import read_manifests
from cede.config.globs import glob_matches

TEXT = """\
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: shop
spec:
  destination: {server: "https://kubernetes.default.svc", namespace: prod}
  source:
    repoURL: https://git.example.invalid/shop.git
"""


def parse(more="", text=TEXT):
    data = (text + more).encode()
    return parse_application(read_manifests(data, "app.yaml").documents[0], data)


def test_the_defaults():
    app = parse("    directory: {recurse: false, jsonnet: {}}\n    helm: {}\nstatus: {health: {}}")
    assert app.sources == (source.Source("https://git.example.invalid/shop.git"),)
    assert (app.automated, app.retry, app.project, app.notes) == (None, Retry(), "default", ())
    assert app.destination.in_cluster


@pytest.mark.parametrize(
    ("text", "expected"),
    {
        "{}": Automated(),
        "{prune: true, selfHeal: true}": Automated(prune=True, self_heal=True),
        "{enabled: false, prune: true}": None,
        "{enabled: null, allowEmpty: true}": Automated(allow_empty=True),
        "null": None,
    }.items(),
)
def test_automated(text, expected):
    assert parse(f"  syncPolicy: {{automated: {text}}}").automated == expected


def test_retry_backs_off_up_to_its_ceiling():
    retry = parse("  syncPolicy: {retry: {backoff: {duration: 10, factor: 3, maxDuration: 1m}}}").retry
    assert (retry.limit, [retry.delay(n) for n in (1, 2, 3, 10**6)]) == (0, [10, 30, 60, 60])


def test_an_objects_options_override_the_apps():
    options = parse("  syncPolicy: {syncOptions: [Prune=confirm, Validate=false]}").options
    annotations = {SYNC_OPTIONS_ANNOTATION: "Prune=false, Force=true,CreateNamespace=true"}
    own = options_for(options, {"kind": "Job", "metadata": {"name": "a", "annotations": annotations}})
    assert (own.prune, own.force, own.validate, own.create_namespace) == ("false", True, False, False)
    assert "CreateNamespace has no effect here" in own.notes[0]


@pytest.mark.parametrize(
    ("more", "message"),
    {
        "    targetRevison: main": "app.yaml:9: spec.source.targetRevison: unknown field\n.*`targetRevision`",
        "    targetRevision: 1.10": "app.yaml:9: spec.source.targetRevision: expected text.*\n.*quotes",
        "    chart: web": "a chart needs `targetRevision`",
        "    helm: {skipCrds: true}\n    kustomize: {namePrefix: a}": "both set",
        "    helm: {valueFiles: [$values/a.yaml]}": "no source has `ref: values`",
        "    directory: {include: '{a'}": "directory.include: not a valid glob",
        "  syncPolicy: {automated: {prune: 'true'}}": "prune: expected true or false",
        "  syncPolicy: {syncOptions: [prune=false]}": "Did you mean Prune",
        "  syncPolicy: {syncOptions: [Prune=no]}": "no valid value",
        "  syncPolicy: {retry: {backoff: {duration: 1d}}}": "backoff.duration: '1d' is not a duration",
        "  ignoreDifferences: [{kind: A, jsonPointers: [spec]}]": "must begin with `/`",
        "  ignoreDifferences: [{jsonPointers: [/a]}]": "no `kind`",
        "  sources: [{repoURL: a, ref: x}, {repoURL: b, ref: x}]": r"sources\[1\].ref: another source",
        "  destination: {server: a, name: b}": "both set",
        "  destination: {namespace: a}": "needs `server` or `name`",
    }.items(),
)
def test_a_mistake_is_named(more, message):
    with pytest.raises(ConfigError, match=message):
        parse(more)


@pytest.mark.parametrize(
    ("more", "feature"),
    {
        "    plugin: {}": "config management plugins",
        "    helm: {version: v2}": "Helm 2",
        "    repoURL: oci://registry.invalid/a": "OCI artifacts",
        "  sourceHydrator: {}": "the source hydrator",
    }.items(),
)
def test_what_is_not_supported_is_refused_by_name(more, feature):
    with pytest.raises(UnsupportedError, match=f"app.yaml:9: .*does not support {feature}"):
        parse(more)


@pytest.mark.parametrize(
    "more",
    [
        "    kustomize: {version: v4}",
        "    helm: {values: 'a: 1', valuesObject: {}}",
        "  info: [{name: a, value: b}]",
        "  syncPolicy: {syncOptions: [ServerSideApply=false]}",
        "  syncPolicy: {syncOptions: [Novel=true]}",
        "  syncPolicy: {managedNamespaceMetadata: {labels: {a: b}}}",
        "operation: {sync: {}}",
    ],
)
def test_what_has_no_effect_is_noted(more):
    (note,) = parse(more).notes
    assert re.match("app.yaml:9: .*has no effect", note)


@pytest.mark.parametrize("block", [source.Source, source.Directory, source.Kustomize, source.Helm])
def test_the_docs_list_every_field_of_a_source(block):
    page = (Path(__file__).parents[2] / "docs/applications.md").read_text()
    prefix = "source" if block is source.Source else block.__name__.lower()
    rows = " ".join(line.split("|")[1] for line in page.splitlines() if line.startswith(f"| `{prefix}."))
    fields = [field.encode_name for field in msgspec.structs.fields(block)]
    assert [name for name in fields if not re.search(rf"\b{name}`", rows)] == []


@pytest.mark.parametrize(
    ("pattern", "text", "matches"),
    [
        ("*.yaml", "a/b.yaml", True),
        ("x.yaml", "a/x.yaml", False),
        ("**/x.yaml", "x.yaml", False),
        ("{a,b/{c,d}}?", "b/d1", True),
        ("{a, b}", "b", False),
        ("[a-c][!a]", "bb", True),
        ("[a-c][!a]", "ba", False),
        (r"\*", "a", False),
        ("[a", "[a", False),
        ("*a" * 50 + "b", "a" * 200, False),
    ],
)
def test_globs(pattern, text, matches):
    assert glob_matches(pattern, text) is matches


@pytest.mark.parametrize(("text", "seconds"), {"1h30m": 5400, "2.5s": 2.5, "250ms": 0.25, "0s": 0}.items())
def test_durations(text, seconds):
    assert (parse_duration(text), format_duration(seconds)) == (seconds, text)


@pytest.mark.parametrize("value", ["", "-1s", "1 h", "nan", True, None, -1])
def test_what_is_not_a_duration(value):
    with pytest.raises(ConfigError, match="not a duration"):
        parse_duration(value)
