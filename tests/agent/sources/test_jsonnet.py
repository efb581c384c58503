import threading

import pytest

from cede.agent.sources.jsonnet.evaluating import Evaluator
from tests.agent.sources.apps import app, config_map, failure, names

MAP = "local map(name, data={}) = {apiVersion: 'v1', kind: 'ConfigMap', metadata: {name: name}, data: data};"


def test_a_file_gives_an_object_a_list_or_nothing(renderer, repo):
    files = {
        "a.jsonnet": f"{MAP} map('a')",
        "b.jsonnet": f"{MAP} [map('b'), null, map('c')]",
        "d.jsonnet": f"{MAP} {{apiVersion: 'v1', kind: 'List', items: [map('d')]}}",
        "e.jsonnet": "[]",
        "f.libsonnet": "error 'not evaluated'",
        "g.yaml": config_map("g"),
    }
    repo.commit(files)
    assert names(renderer.render(app(repo.url))) == list("abcdg")


def test_variables_and_arguments_are_text_or_code_with_the_build_environment(renderer, repo):
    data = "{a: std.extVar('a'), b: std.type(std.extVar('b')), c: c, d: d.name}"
    repo.commit({"a.jsonnet": f"{MAP} function(c, d) map('a', {data})"})
    options = {
        "extVars": [{"name": "a", "value": "$ARGOCD_APP_NAME"}, {"name": "b", "value": "1", "code": True}],
        "tlas": [
            {"name": "c", "value": "1 + $HOME"},
            {"name": "d", "value": "{name: '${ARGOCD_APP_NAMESPACE}'}", "code": True},
        ],
    }
    (document,) = renderer.render(app(repo.url, directory={"jsonnet": options})).documents
    assert document.manifest["data"] == {"a": "shop", "b": "number", "c": "1 + ", "d": "prod"}


@pytest.mark.parametrize("remembered", [None, {}])
def test_the_cache_notices_an_import_that_changes_or_is_shadowed(renderer, repo, monkeypatch, remembered):
    shop = app(repo.url, path="app", directory={"jsonnet": {"libs": ["one", "/two"]}})
    steps = [
        ({"app/a.jsonnet": f"{MAP} map(import 'n.libsonnet')", "one/n.libsonnet": "'first'"}, "first"),
        ({"one/n.libsonnet": "importstr '../name.txt'", "name.txt": "text"}, "text"),
        ({"name.txt": "edited"}, "edited"),
        ({"two/n.libsonnet": "'later-library'"}, "later-library"),
        ({"app/n.libsonnet": "'beside'"}, "beside"),
    ]
    for files, expected in steps:
        repo.commit(files)
        assert names(renderer.render(shop, remembered=remembered)) == [expected]
    repo.commit({"unrelated.txt": "x"})
    monkeypatch.delattr(Evaluator, "evaluate")
    assert names(renderer.render(shop, remembered=remembered)) == ["beside"]


def test_imports_stay_inside_the_repository(renderer, repo, tmp_path):
    (outside := tmp_path / "outside.txt").write_text("private")
    for path in (outside, "../outside.txt", f"{'../' * 20}{outside}"):
        repo.commit({"a.jsonnet": f"{MAP} map(importstr '{path}')"})
        assert "is not inside the repository" in failure(renderer, app(repo.url), local=repo.path)
    assert "leads outside" in failure(renderer, app(repo.url, directory={"jsonnet": {"libs": [".."]}}))
    (repo.path / "link").symlink_to(outside)
    repo.commit({"a.jsonnet": f"{MAP} map(importstr 'link')"})
    assert "points outside the repository" in failure(renderer, app(repo.url))


def test_a_linked_library_is_followed(renderer, repo):
    repo.commit({"vendor/example.org/lib/n.libsonnet": "'linked'"})
    (repo.path / "vendor/lib").symlink_to("example.org/lib")
    repo.commit({"a.jsonnet": f"{MAP} map(import 'lib/n.libsonnet')"})
    assert names(renderer.render(app(repo.url, directory={"jsonnet": {"libs": ["vendor"]}}))) == ["linked"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{\n  password: 'hunter2' 'hunter2' }", "a.jsonnet:2: Jsonnet failed"),
        ("{\n\n  password: 'hunter2' + self.absent }", "a.jsonnet:3: Jsonnet failed: Field does not exist"),
        ("std.parseInt('hunter2')", "Jsonnet failed"),
        ("std.assertEqual('hunter2', 'x')", "Assertion failed"),
        ("error 'choose a size'", "choose a size"),
        ("import 'gone.libsonnet'", "'gone.libsonnet' is not found"),
        ("local f(n) = 1 + f(n); f(1)", "max stack frames"),
        ("{deployment: {}}", "has no `apiVersion`"),
        ("", "Jsonnet failed"),
    ],
)
def test_a_file_that_fails_fails_the_whole_render_and_quotes_no_value(renderer, repo, text, expected):
    repo.commit({"a.jsonnet": text, "b.yaml": config_map("b")})
    message = failure(renderer, app(repo.url))
    assert expected in message
    assert "hunter2" not in message


def test_endless_jsonnet_is_stopped_and_delays_no_other_app(renderer, repo, monkeypatch):
    endless = "local f(n) = if n == 0 then 0 else f(n - 1) + f(n - 1); f(99)"
    repo.commit({"endless/a.jsonnet": endless, "fine/a.jsonnet": f"{MAP} map('a')"})
    failures = []
    stuck = threading.Thread(target=lambda: failures.append(failure(renderer, app(repo.url, path="endless"))))
    stuck.start()
    assert names(renderer.render(app(repo.url, path="fine"))) == ["a"]
    monkeypatch.setenv("CEDE_EXEC_TIMEOUT", "2")
    assert "Jsonnet did not finish in 2 seconds" in failure(renderer, app(repo.url, path="endless"))
    renderer.close()
    stuck.join()
    assert "shutting down" in failures[0]


def test_jsonnet_that_asks_for_too_much_memory_is_stopped(renderer, repo):
    repo.commit({"a.jsonnet": "std.length(std.range(0, 1e9))"})
    assert "ran out of memory" in failure(renderer, app(repo.url))
