import pytest

from cede.agent.sources import directory
from cede.agent.sources.renderer import Renderer
from cede.config.manifest import Origin
from tests.agent.sources.apps import app, app_of, config_map, failure, names
from tests.support.gitrepo import GitRepo

TREE = {
    "app/a.yaml": config_map("a"),
    "app/b.yml": config_map("b"),
    "app/c.json": '{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}}',
    "app/d.txt": config_map("d"),
    "app/dev/e.yaml": config_map("e"),
    "app/dev/deep/f.yaml": config_map("f"),
    "app/values.yaml": "replicas: 2\n",
    "app/skipped.yaml": "# +argocd:skip-file-rendering\nkind: {{ broken",
    "other/z.yaml": config_map("z"),
}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "abc"),
        ({"recurse": True}, "abcfe"),
        ({"recurse": True, "include": "*.yaml"}, "afe"),
        ({"recurse": True, "include": "{a.yaml,dev/*}", "exclude": "*/deep/*"}, "ae"),
        ({"disableExtensionFilter": True}, "abcd"),
    ],
)
def test_files_are_selected_as_in_argo_cd(renderer, repo, options, expected):
    repo.commit(TREE)
    rendering = renderer.render(app(repo.url, path="app", directory=options))
    assert (names(rendering), rendering.warnings) == (list(expected), ())


def test_documents_come_as_written_with_their_commit_and_lines(renderer, repo):
    sha = repo.commit({"a.yaml": [config_map("a"), config_map("a", k="v")]}, "Add two\n\nA body.")
    rendering = renderer.render(app(repo.url))
    assert [each.manifest for each in rendering.documents] == [config_map("a"), config_map("a", k="v")]
    assert [each.origin for each in rendering.documents] == [Origin("a.yaml", 1), Origin("a.yaml", 7)]
    (commit,) = rendering.commits
    assert (rendering.revision, commit.author, commit.subject) == (sha, "Test", "Add two")
    assert commit.time == int(repo.git("log", "--format=%ct"))
    written = (repo.path / "a.yaml").read_bytes()
    repo.commit({"a.yaml": None})
    assert renderer.read_file(app(repo.url), rendering, "a.yaml") == written
    assert renderer.read_file(app(repo.url), rendering, "b.yaml") is None


@pytest.mark.parametrize(
    ("path", "files", "message"),
    [
        ("ap", {}, "there is no folder ap\n  Did you mean app?"),
        ("app/a.yaml", {}, "is a file, not a folder"),
        ("../elsewhere", {}, "leads outside the repository"),
        ("/etc", {}, "leads outside the repository"),
        ("app", {"app/b.yaml": "apiVersion: v1\nkind: X\nmetadata:\n\tname: b\n"}, "app/b.yaml:4: invalid"),
        ("app", {"app/b.jsonnet": "{}"}, "has no `apiVersion`"),
        ("app", {"app/.argocd-source.yaml": "directory: 1"}, "app/.argocd-source.yaml: directory: expected"),
    ],
)
def test_a_doubtful_render_fails(renderer, repo, path, files, message):
    repo.commit({"app/a.yaml": config_map("a")} | files)
    assert message in failure(renderer, app(repo.url, path=path))


def test_an_empty_render_says_why(renderer, repo):
    repo.commit({"app/a.yaml": config_map("a"), "B.YAML": config_map("b")})
    skipped, empty = renderer.render(app(repo.url)).warnings
    assert "B.YAML: skipped" in skipped
    assert "directory.recurse" in empty


@pytest.mark.parametrize("local", [False, True], ids=["commit", "working tree"])
def test_links_are_followed_only_inside_the_repository(renderer, repo, tmp_path, local):
    repo.commit({"app/a.yaml": config_map("a"), "base/b.yaml": config_map("b")})
    (tmp_path / "outside.yaml").write_text((repo.path / "base/b.yaml").read_text())
    options = {"local": repo.path} if local else {}

    def link_to(target):
        (repo.path / "app/link.yaml").unlink(missing_ok=True)
        (repo.path / "app/link.yaml").symlink_to(target)
        repo.commit()
        return app(repo.url, path="app")

    assert names(renderer.render(link_to("../base/b.yaml"), **options)) == ["a", "b"]
    assert "points outside" in failure(renderer, link_to("../../outside.yaml"), **options)
    assert "points outside" in failure(renderer, link_to(tmp_path / "outside.yaml"), **options)
    assert "loop" in failure(renderer, link_to("link.yaml"), **options)
    assert "points to nothing" in failure(renderer, link_to("gone.yaml"), **options)


def test_a_working_tree_is_read_with_its_uncommitted_edits(renderer, repo):
    repo.commit({"app/a.yaml": config_map("a"), "app/b.yaml": config_map("b"), ".gitignore": "*.tmp.yaml"})
    application = app("https://127.0.0.1:1/never-fetched.git", path="app")
    assert names(renderer.render(application, local=repo.path)) == ["a", "b"]
    repo.write("app/a.yaml", config_map("edited"))
    repo.write("app/c.yaml", config_map("new"))
    repo.write("app/d.tmp.yaml", config_map("ignored"))
    repo.remove("app/b.yaml")
    rendering = renderer.render(application, local=repo.path)
    assert (names(rendering), rendering.revision) == (["edited", "new"], "local")
    assert b"edited" in renderer.read_file(application, rendering, "app/a.yaml")


def test_sources_are_joined_and_a_revision_replaces_only_the_first_repository(renderer, repo, tmp_path):
    other = GitRepo(tmp_path / "other")
    theirs = other.commit({"a.yaml": config_map("theirs")})
    old = repo.commit({"a.yaml": config_map("old")})
    repo.commit({"a.yaml": config_map("new")})
    application = app_of({"repoURL": repo.url}, {"repoURL": other.url}, {"repoURL": repo.url, "ref": "x"})
    assert names(renderer.render(application)) == ["new", "theirs"]
    rendering = renderer.render(application, revision=old)
    assert (names(rendering), rendering.revision) == (["old", "theirs"], f"{old},{theirs}")


def test_only_changed_files_are_parsed_again_and_secrets_are_not_cached(repo, cache_dir, monkeypatch):
    secret = config_map("s", k="aHVudGVyMg==") | {"kind": "Secret"}
    twice = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: x, name: a}\n"
    repo.commit({"a.yaml": twice, "b.yaml": config_map("b"), "s.yaml": secret})
    parsed, read = [], directory.read_manifests
    monkeypatch.setattr(
        directory, "read_manifests", lambda data, file, **how: parsed.append(file) or read(data, file, **how)
    )

    def render():
        parsed.clear()
        renderer = Renderer(cache_dir)
        try:
            return renderer.render(app(repo.url))
        finally:
            renderer.close()

    first = render()
    first.documents[0].manifest["metadata"]["name"] = "changed by the caller"
    repo.commit({"b.yaml": config_map("b2")})
    second = render()
    assert (parsed, names(second)) == (["b.yaml", "s.yaml"], ["a", "b2", "s"])
    assert second.warnings == first.warnings != ()
    (stored,) = (cache_dir / "parsed").iterdir()
    assert b"aHVudGVyMg" not in stored.read_bytes()
    stored.write_bytes(stored.read_bytes().replace(b"b2", b"b3"))
    assert render() == second
