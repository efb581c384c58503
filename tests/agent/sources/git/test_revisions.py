import pytest

from cede.agent.sources.common.versions import highest_match
from tests.agent.sources.apps import app, config_map, failure, names
from tests.support.gitrepo import GitRepo


def commit(repo, name):
    return repo.commit({"a.yaml": config_map(name)})


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    repo = GitRepo(tmp_path_factory.mktemp("history"))
    for tag in ("v1.2.0", "v1.10.0", "1.4", "v2.0.0-rc.1", "api/v3.1.0"):
        commit(repo, tag.replace("/", "-"))
        repo.git("tag", "--annotate", "--message=A release", tag)
    repo.git("checkout", "--quiet", "-b", "feature/x")
    commit(repo, "feature")
    repo.git("checkout", "--quiet", "--detach")
    repo.git("update-ref", "refs/pull/7/head", commit(repo, "pull"))
    repo.git("checkout", "--quiet", "main")
    commit(repo, "tip")
    return repo


@pytest.mark.parametrize(
    ("revision", "expected"),
    {
        "": "tip",
        "HEAD": "tip",
        "main": "tip",
        "feature/x": "feature",
        "origin/feature/x": "feature",
        "main~1": "api-v3.1.0",
        "v1.10.0^": "v1.2.0",
        "refs/heads/feature/x": "feature",
        "v1.2.0": "v1.2.0",
        "1.4": "1.4",
        "1.*": "v1.10.0",
        "*": "v1.10.0",
        ">=1.0.0-0": "v2.0.0-rc.1",
        "refs/pull/7/head": "pull",
    }.items(),
)
def test_a_revision_names_its_commit(renderer, history, revision, expected):
    assert names(renderer.render(app(history.url, targetRevision=revision))) == [expected]


def test_hashes_and_tag_prefixes(renderer, history):
    pull, tag = history.git("rev-parse", "refs/pull/7/head", "v1.2.0^{commit}").split()
    assert renderer.resolve(app(history.url, targetRevision=pull.upper()))[0].sha == pull
    assert renderer.resolve(app(history.url, targetRevision=tag[:8]))[0].sha == tag
    assert renderer.resolve(app(history.url, targetRevision="v1.2.0"))[0].sha == tag
    assert names(renderer.render(app(history.url, targetRevision="*", tagPrefix="api/"))) == ["api-v3.1.0"]


@pytest.mark.parametrize(
    ("revision", "message"),
    {
        "mian": "no branch, tag or commit matches 'mian'\n  Did you mean 'main'?",
        "1.2": "no branch, tag or commit matches",
        "9.*": "no branch, tag or commit matches",
        "refs/pull/8/head": "no branch, tag or commit matches",
        "a" * 40: "there is no commit",
    }.items(),
)
def test_an_unknown_revision_is_named(renderer, history, revision, message):
    assert message in failure(renderer, app(history.url, targetRevision=revision))


def test_a_missing_or_empty_repository_is_named(renderer, repo, tmp_path):
    assert "has no commits" in failure(renderer, app(repo.url))
    assert "there is no Git repository here" in failure(renderer, app(str(tmp_path / "absent")))


def test_urls_and_revisions_are_never_options_or_commands(renderer, history, tmp_path):
    touch = f"touch {tmp_path}/ran"
    assert "not a repository URL" in failure(renderer, app(f"--upload-pack={touch}"))
    assert "not supported" in failure(renderer, app(f"ext::{touch}"))
    assert "no valid host" in failure(renderer, app("ssh://-oProxyCommand=false/x"))
    for revision in (f"--upload-pack={touch}", f"--output={tmp_path}/ran", "main:refs/heads/x"):
        assert "matches" in failure(renderer, app(history.url, targetRevision=revision))
    assert not (tmp_path / "ran").exists()


def test_force_pushes_moved_tags_and_deleted_branches_are_followed(renderer, repo):
    first = commit(repo, "first")
    commit(repo, "second")
    repo.git("tag", "stable")
    repo.git("branch", "topic")
    assert names(renderer.render(app(repo.url, targetRevision="topic"))) == ["second"]
    repo.git("reset", "--hard", first)
    commit(repo, "rewritten")
    repo.git("tag", "--force", "stable")
    repo.git("branch", "-D", "topic")
    repo.git("branch", "topic/below")
    for revision in ("HEAD", "main", "stable", "topic/below"):
        assert names(renderer.render(app(repo.url, targetRevision=revision))) == ["rewritten"]
    assert "matches 'topic'" in failure(renderer, app(repo.url, targetRevision="topic"))


@pytest.mark.parametrize(
    ("constraint", "expected"),
    {
        "1.2.*": "1.2.9",
        "1.x": "v1.10.0",
        "~1.2.3": "1.2.9",
        "^0.2.1": "0.2.5",
        "^1.2": "v1.10.0",
        ">=1.2, <1.10": "1.3.0",
        "1.2 - 1.3": "1.3.0",
        "<1 || >5": "0.3.0",
        ">=1 != 2.0.0": "v1.10.0",
        ">2.0.0-0": "3.0.0-rc.10",
        ">2": None,
        "main": None,
    }.items(),
)
def test_ranges_pick_the_highest_version(constraint, expected):
    tags = "0.2.5 0.3.0 1.2.3 1.2.9 1.3.0 v1.10.0 2.0.0 3.0.0-rc.2 3.0.0-rc.10 latest"
    assert highest_match(constraint, tags.split()) == expected
