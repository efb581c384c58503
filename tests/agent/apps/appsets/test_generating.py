"""`cede appset generate`, which needs no cluster. Go templates run in the real Helm."""

import json

import pytest
import yaml

from cede.agent.sandbox.binaries import find_binary
from tests.support.appsets import IN_CLUSTER, application_set, listed, written
from tests.support.cli import run_cede


@pytest.fixture
def generate(tmp_path, monkeypatch):
    monkeypatch.setenv("CEDE_HELM", str(find_binary("helm")))
    return lambda *given: run_cede(
        "appset", "generate", "-o", "json", "-f", written(tmp_path / "set.yaml", *given)
    )


@pytest.fixture
def filled(generate):
    """What each app gets for a template."""

    def fill(generators, text, *others, name="{{name}}", **spec):
        outcome = generate(
            application_set(generators, name=name, meta={"annotations": {"x": text}}, **spec), *others
        )
        assert outcome.exit_code == 0, outcome.output
        return {each["metadata"]["name"]: each["metadata"]["annotations"]["x"] for each in outcome.json}

    return fill


def cluster_secret(name, **labels):
    metadata = {"name": name.lower(), "labels": {"argocd.argoproj.io/secret-type": "cluster"} | labels}
    data = {"name": name, "server": f"https://{name.lower()}.invalid"}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}


def test_it_prints_yaml_by_default(tmp_path):
    outcome = run_cede(
        "appset", "generate", "-f", written(tmp_path / "s.yaml", application_set([listed("a", "b")]))
    )
    first, second = yaml.safe_load_all(outcome.stdout)
    assert (first["kind"], second["spec"]["source"]["path"]) == ("Application", "apps/b")
    assert first["metadata"] == {"name": "a", "finalizers": ["resources-finalizer.argocd.argoproj.io"]}


def test_plain_templates_leave_unknown_names_and_do_not_read_a_value_again(filled):
    generator = listed({"name": "a", "values": {"v": "{{name}}"}}, elementsYaml="- name: b")
    assert filled([generator], "{{ values.v }} {{nothing}}") == {
        "a": "{{name}} {{nothing}}",
        "b": "{{ values.v }} {{nothing}}",
    }


def test_git_directories_leave_out_excluded_and_hidden_folders(filled, repo):
    repo.commit({f"apps/{name}/deep/f.txt": "" for name in ("Web_UI", "old", ".hidden")} | {"apps/file": ""})
    patterns = [{"path": "apps/old", "exclude": True}, {"path": "apps/*"}]
    git = {
        "repoURL": repo.url,
        "directories": patterns,
        "pathParamPrefix": "p",
        "values": {"v": "{{p.path[0]}}"},
    }
    found = filled([{"git": git}], "{{p.path}} {{values.v}}", name="{{p.path.basenameNormalized}}")
    assert found == {"web-ui": "apps/Web_UI apps"}


@pytest.mark.parametrize(
    ("go", "text"),
    [(False, "{{db.size}} {{on}} {{path.filename}}"), (True, "{{.db.size}} {{.on}} {{.path.filename}}")],
)
def test_git_files_give_each_object_of_each_file(filled, repo, go, text):
    one = {"name": "a", "db": {"size": 2000000}, "on": True}
    many = [{"name": "b", "db": {"size": 1.5}, "on": False}]
    repo.commit({"env/x/y/a.json": json.dumps(one), "env/b.json": json.dumps(many), "env/no.json": "{"})
    git = {"repoURL": repo.url, "files": [{"path": "env/*.json"}, {"path": "*/no.json", "exclude": True}]}
    found = filled([{"git": git}], text, name="{{.name}}" if go else "{{name}}", goTemplate=go)
    assert found == {"a": "2e+06 true a.json", "b": "1.5 false b.json"}


def test_clusters_include_the_local_one_only_without_a_selector(filled):
    given, name = (cluster_secret("EU", tier="prod"), cluster_secret("lab")), "{{nameNormalized}}"
    assert filled([{"clusters": {}}], "{{server}}", *given, name=name)["in-cluster"] == IN_CLUSTER
    not_lab = {"matchExpressions": [{"key": "tier", "operator": "NotIn", "values": ["prod"]}]}
    assert list(filled([{"clusters": {"selector": not_lab}}], "x", *given, name=name)) == ["lab"]
    text = '{{range .clusters}}{{.name}}={{index .metadata.labels "tier"}} {{end}}'
    flat = {"flatList": True, "selector": {"matchLabels": {"argocd.argoproj.io/secret-type": "cluster"}}}
    assert filled([{"clusters": flat}], text, *given, name="all", goTemplate=True) == {"all": "EU=prod lab= "}


def test_a_matrix_passes_parameters_to_its_second_generator(filled, repo):
    repo.commit({"eu/web/f": "", "us/db/f": ""})
    values = {"outer": "{{.zone | upper}}", "own": "{{.path.basename}}"}
    git = {"repoURL": "{{.url}}", "directories": [{"path": "{{.zone}}/*"}], "values": values}
    zones = listed(*({"zone": zone, "url": repo.url} for zone in ("eu", "us")))
    matrix = {"matrix": {"generators": [zones, {"git": git}]}}
    strict = {"goTemplate": True, "goTemplateOptions": ["missingkey=error"]}
    assert filled([matrix], "{{.values.outer}}", name="{{.values.own}}", **strict) == {
        "web": "EU",
        "db": "US",
    }


def test_a_merge_overrides_by_key_and_a_selector_sees_the_result(filled):
    base = listed(*({"name": name, "size": "s"} for name in "abc"))
    over = listed({"name": "a", "size": "l"}, {"name": "b", "size": "off"}, {"name": "z", "size": "l"})
    selector = {"matchExpressions": [{"key": "size", "operator": "NotIn", "values": ["off"]}]}
    merge = {"merge": {"mergeKeys": ["name"], "generators": [base, over]}, "selector": selector}
    assert filled([merge], "{{size}}") == {"a": "l", "c": "s"}


def test_a_generators_template_outranks_the_sets_where_it_is_not_empty(generate):
    own = {"metadata": {}, "spec": {"source": {"repoURL": "", "path": "own/{{name}}"}, "destination": {}}}
    a, b = generate(application_set([listed("a", template=own), listed("b")])).json
    assert a["spec"]["source"] == b["spec"]["source"] | {"path": "own/a"}


@pytest.mark.parametrize("option", ["default", "zero", "error"])
def test_go_templates_have_sprig_and_argo_cds_functions(generate, option):
    cases = {
        "{{ .branch | normalize }}": "feat-a-long.name",
        "{{ slugify .branch }}/{{ .branch | slugify 9 }}": "feat-a-long-name/feat-a",
        "{{ slugify 9 false .branch }}": "feat-a-lo",
        '{{ printf "%s!" (normalize .branch | upper) }}': "FEAT-A-LONG.NAME!",
        "{{ range $i, $x := .db.ports }}{{ $i }}:{{ $x }}{{ $.name }} {{ end -}} ": "0:1a 1:2a ",
        "{{ toYaml .db }}": "ports:\n- 1\n- 2",
        '{{ (fromYaml "k: v").k }}{{ fromJson "[3]" | first }}{{ fromYamlArray "[4]" | first }}': "v34",
        '{{/* env }} */}}{{ "}} env .x" }}{{ `{{` }}': "}} env .x{{",
        '{{ dig "no" "none" .db }} {{ (semver "1.2.3").Minor }} {{ index . "no" }}': "none 2 <no value>",
        '{{ if eq .name "b" }}b{{ else if .off }}off{{ else }}{{ .off }}{{ end }}': "false",
        "{{ .branch }}{{/* nothing */}}": "Feat/A_long.name",
    }
    element = {"name": "a", "branch": "Feat/A_long.name", "db": {"ports": [1, 2]}, "off": False}
    meta = {"annotations": {f"n{number}": text for number, text in enumerate(cases)}}
    spec = {"goTemplate": True, "goTemplateOptions": [f"missingkey={option}"]}
    outcome = generate(application_set([listed(element)], name="{{.name}}", meta=meta, **spec))
    assert outcome.exit_code == 0, outcome.output
    assert list(outcome.json[0]["metadata"]["annotations"].values()) == list(cases.values())


def test_a_missing_key_is_no_error_by_default(filled):
    found = filled([listed("a")], '{{ .no.deeper }} {{ .no | default "d" }}', name="a", goTemplate=True)
    assert found == {"a": "<no value> d"}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{{ .db.no | default "x" }}', 'map has no entry for key "no"'),
        ("{{ if .no }}{{ end }}", 'map has no entry for key "no"'),
        ("{{ .Files }}", 'map has no entry for key "Files"'),
        ("{{ if }}", "missing value for if"),
        ("{{ nonesuch 1 }}", 'function "nonesuch" not defined'),
        *(
            (f'{{{{ {x} "a" }}}}', f'function "{x}" not defined')
            for x in ("env", "lookup", "getHostByName", "tpl")
        ),
    ],
)
def test_a_template_that_fails_is_named_by_its_field(generate, text, words):
    spec = {"goTemplate": True, "goTemplateOptions": ["missingkey=error"]}
    meta = {"labels": {"fine": "{{ upper .db.k }}", "bad": text}}
    outcome = generate(application_set([listed({"db": {"k": "v"}})], name="a", meta=meta, **spec))
    assert outcome.exit_code == 2
    assert f"spec.template.metadata.labels.bad: the template fails: {words}" in outcome.stderr


@pytest.mark.parametrize("function", ["fromYaml", "fromYamlArray"])
def test_yaml_that_cannot_be_read_fails_the_set(generate, function):
    outcome = generate(application_set([listed("a")], name=f"{{{{ .name | {function} }}}}", goTemplate=True))
    assert (outcome.exit_code, outcome.stdout) == (2, "")
    assert "fromYaml needs a map" in outcome.stderr


def test_one_helm_process_fills_in_a_whole_set(generate, tmp_path, monkeypatch):
    counting = tmp_path / "helm"
    counting.write_text(f'#!/bin/sh\necho >> {tmp_path}/runs\nexec {find_binary("helm")} "$@"\n')
    counting.chmod(0o755)
    monkeypatch.setenv("CEDE_HELM", str(counting))
    generator, patch = listed(*(f"A{n}" for n in range(50))), "metadata: {labels: {n: {{ upper .name }}}}"
    outcome = generate(
        application_set([generator], name="{{lower .name}}", goTemplate=True, templatePatch=patch)
    )
    assert (len(outcome.json), (tmp_path / "runs").read_text()) == (50, "\n")


@pytest.mark.parametrize(
    "spelt", ["{{v}}", "{{.v}}", "{{ .v | trim }}", "{{ squote .v }}", "'{{ print .v }}'"]
)
def test_a_parameter_adds_no_field(generate, spelt):
    value = "x'\n    name: other\n  syncPolicy: {automated: {}}\n#'"
    patch, go = f"spec:\n  destination:\n    namespace: {spelt}\n", spelt != "{{v}}"
    app = {spelt: "key"} if not go else {}
    outcome = generate(
        application_set([listed({"v": value})], name="a", app=app, goTemplate=go, templatePatch=patch)
    )
    spec = outcome.json[0]["spec"]
    assert spec["destination"] == {"server": IN_CLUSTER, "namespace": value}
    assert set(spec) == {"source", "destination", "project", *app}


def test_a_patch_can_hold_flags_lists_and_trees_but_no_project(generate):
    patch = """
spec:
  project: other
  source:
    helm:
      valueFiles:
      {{- range .files }}
        - {{ . }}
      {{- end }}
      valuesObject: {{- toYaml .values | nindent 8 }}
  {{- if .auto }}
  syncPolicy: {automated: {prune: {{ .auto }}}}
  {{- end }}
"""
    element = {"files": ["$v/a b.yaml"], "values": {"k": [1]}, "auto": True}
    given = application_set(
        [listed(element)], name="a", app={"project": "p"}, goTemplate=True, templatePatch=patch
    )
    spec = generate(given).json[0]["spec"]
    assert spec["source"]["helm"] == {"valueFiles": ["$v/a b.yaml"], "valuesObject": {"k": [1]}}
    assert (spec["project"], spec["syncPolicy"]) == ("p", {"automated": {"prune": True}})


@pytest.mark.parametrize(
    ("generators", "words"),
    [
        ([{"pullRequest": {}}], "does not support the pullRequest generator"),
        ([{"matrix": {"generators": [listed(), {"scmProvider": {}}]}}], "support the scmProvider generator"),
        ([{"lst": {}}], "Did you mean `list`?"),
        ([listed("a"), listed("b", "a")], "two apps are named a: result 1 of generators[0]"),
        ([listed("a"), listed("b", "a")], "and result 2 of generators[1]"),
        ([{"matrix": {"generators": [listed("a")]}}], "exactly two generators"),
        (
            [{"matrix": {"generators": [listed("a"), listed("b")]}}],
            "both generators give the parameter `name`",
        ),
        (
            [{"merge": {"mergeKeys": ["name"], "generators": [listed("a", "a"), listed()]}}],
            "two of its results",
        ),
        ([listed({"name": 1})], "elements[0].name: expected text"),
        ([{"plugin": {"configMapRef": {"name": "p"}}}], "there is no ConfigMap p"),
    ],
)
def test_a_set_that_fails_says_why_and_hides_no_other(generate, generators, words):
    outcome = generate(
        application_set(generators), application_set([listed("z")]) | {"metadata": {"name": "ok"}}
    )
    assert (outcome.exit_code, [each["metadata"]["name"] for each in outcome.json]) == (2, ["z"])
    assert words in outcome.stderr
    assert "set.yaml:" in outcome.stderr
