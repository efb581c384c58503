"""Against the real `git http-backend` and the real `sshd`, on loopback."""

import getpass
import threading

import pytest

from cede.agent.sources.common.urls import display_url
from tests.agent.sources.apps import app, config_map, failure, names, traceback_of
from tests.support.gitrepo import GitRepo
from tests.support.remotes import GitServer, make_ssh_key, ssh_server

TOKEN = "s3cr3t-t0ken"


@pytest.fixture
def server(repo, tmp_path, certificate):
    repo.commit({"a.yaml": config_map("a")})
    with GitServer(tmp_path, certificate, login=f"x-access-token:{TOKEN}") as running:
        yield running


@pytest.mark.parametrize("way", ["environment", "file", "helper", "url"])
def test_a_token_logs_in_and_is_stored_nowhere(renderer, server, monkeypatch, tmp_path, cache_dir, way):
    url, with_login = f"{server.url}/repo", f"https://x-access-token:{TOKEN}@{server.host}"
    assert "needs a login" in failure(renderer, app(url))
    if way == "environment":
        monkeypatch.setenv("CEDE_GIT_TOKEN", TOKEN)
    elif way == "file":
        (tmp_path / "token").write_text(f"{TOKEN}\n")
        monkeypatch.setenv("CEDE_GIT_TOKEN_FILE", str(tmp_path / "token"))
    elif way == "helper":
        (tmp_path / "logins").write_text(f"{with_login}\n")
        (tmp_path / "gitconfig").write_text(f"[credential]\nhelper = store --file={tmp_path}/logins\n")
        monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    else:
        url = f"{with_login}/repo"
    rendering = renderer.render(app(url))
    assert names(rendering) == ["a"]
    assert TOKEN not in repr(rendering)
    assert not [
        file for file in cache_dir.rglob("*") if file.is_file() and TOKEN.encode() in file.read_bytes()
    ]


@pytest.mark.parametrize(
    ("url", "options", "message"),
    [
        ("https://me:{token}@{host}/repo", {}, "refused the credentials"),
        ("https://{token}@{host}/repo", {}, "refused the credentials"),
        ("https://me:{token}/x@{host}/repo", {}, "no valid host"),
        ("https://x-access-token:{token}@{host}/absent", {}, "no Git repository here"),
        ("https://x-access-token:{token}@{host}/repo", {"path": "absent"}, "no folder absent"),
        ("https://x-access-token:{token}@{host}/repo", {"targetRevision": "absent"}, "no branch"),
        ("https://{host}/repo?token={token}", {}, "needs a login"),
    ],
)
def test_no_error_shows_a_credential(renderer, server, url, options, message):
    shown = traceback_of(renderer, app(url.format(token=TOKEN, host=server.host), **options))
    assert message in shown
    assert TOKEN not in shown


def test_ssh_user_names_are_shown_and_other_logins_are_not():
    assert display_url("ssh://git@host/a https://me:pw@host/a?x=y") == "ssh://git@host/a https://host/a"


def test_an_untrusted_certificate_is_refused(renderer, server, monkeypatch):
    monkeypatch.delenv("GIT_SSL_CAINFO")
    monkeypatch.delenv("SSL_CERT_FILE")
    assert "certificate is not trusted" in failure(renderer, app(f"{server.url}/repo"))


def test_the_token_goes_only_where_it_belongs(renderer, server, repo, certificate, tmp_path, monkeypatch):
    monkeypatch.setenv("CEDE_GIT_TOKEN", TOKEN)
    with GitServer(tmp_path, login="a:b") as plain, GitServer(tmp_path, certificate, login="a:b") as other:
        assert "needs a login" in failure(renderer, app(f"{plain.url}/repo"))
        add_submodule(repo, "vendor", f"{other.url}/repo", "a" * 40)
        assert "needs a login" in failure(renderer, app(f"{server.url}/repo", path="vendor"))
        server.redirect = other.url
        assert "needs a login" in failure(renderer, app(f"{server.url}/repo"))
        monkeypatch.setenv("CEDE_GIT_TOKEN_HOSTS", server.host)
        assert "needs a login" in failure(renderer, app(f"{other.url}/repo"))
        assert plain.logins == other.logins == set()


def test_a_silent_server_times_out(renderer, server, monkeypatch):
    released = threading.Event()
    server.before_answer = lambda: released.wait(60)
    monkeypatch.setenv("CEDE_EXEC_TIMEOUT", "1")
    try:
        assert "did not finish in 1 seconds" in failure(renderer, app(f"{server.url}/repo"))
    finally:
        released.set()


def test_ssh_checks_the_host_and_the_key(renderer, repo, tmp_path, monkeypatch):
    repo.commit({"a.yaml": config_map("a")})
    monkeypatch.setenv("GIT_SSH_COMMAND", "ssh -F /dev/null")
    stranger = make_ssh_key(tmp_path / "stranger")
    with ssh_server(tmp_path) as port:
        application = app(f"ssh://{getpass.getuser()}@127.0.0.1:{port}{repo.path}")
        monkeypatch.setenv("CEDE_GIT_SSH_KEY_FILE", str(tmp_path / "id"))
        monkeypatch.setenv("CEDE_GIT_KNOWN_HOSTS_FILE", str(tmp_path / "other hosts"))
        for known in ("", f"[127.0.0.1]:{port} {stranger}"):
            (tmp_path / "other hosts").write_text(known)
            assert "host key is unknown or has changed" in failure(renderer, application)
        monkeypatch.setenv("CEDE_GIT_KNOWN_HOSTS_FILE", str(tmp_path / "known_hosts"))
        assert names(renderer.render(application)) == ["a"]
        monkeypatch.setenv("CEDE_GIT_SSH_KEY_FILE", str(tmp_path / "stranger"))
        assert "refused the SSH key" in failure(renderer, application)


def add_submodule(repo, path, url, sha):
    repo.git("config", "--file=.gitmodules", f"submodule.{path}.path", path)
    repo.git("config", "--file=.gitmodules", f"submodule.{path}.url", url)
    repo.git("add", ".gitmodules")
    repo.git("update-index", "--add", "--cacheinfo", f"160000,{sha},{path}")
    repo.git("commit", "--quiet", "--message=Add a submodule")


def test_submodules_are_read_at_their_pinned_commits(renderer, server, repo, tmp_path, monkeypatch):
    monkeypatch.setenv("CEDE_GIT_TOKEN", TOKEN)
    inner, outer = GitRepo(tmp_path / "inner"), GitRepo(tmp_path / "outer")
    add_submodule(outer, "inner", "../inner", inner.commit({"i.yaml": config_map("pinned")}))
    inner.commit({"i.yaml": config_map("later")})
    add_submodule(repo, "vendor", f"{server.url}/outer", outer.git("rev-parse", "HEAD"))
    everything = app(f"{server.url}/repo", directory={"recurse": True})
    assert names(renderer.render(everything)) == ["a", "pinned"]

    add_submodule(repo, "vendor", f"{server.url}/outer", "b" * 40)
    assert f"there is no commit {'b' * 40}" in failure(renderer, everything)
    add_submodule(repo, "vendor", inner.url, inner.git("rev-parse", "HEAD"))
    assert "may not have the local submodule" in failure(renderer, everything)
    assert names(renderer.render(app(f"{server.url}/repo"))) == ["a"]


def test_a_submodule_that_is_not_checked_out_fails_a_working_tree(renderer, repo):
    add_submodule(repo, "vendor", "../elsewhere", "a" * 40)
    (repo.path / "vendor").mkdir()
    everything = app(repo.url, directory={"recurse": True})
    assert "is not checked out" in failure(renderer, everything, local=repo.path)


def test_closing_stops_a_fetch(renderer, server):
    released = threading.Event()
    server.before_answer = lambda: (renderer.close(), released.wait(60))
    try:
        assert "shutting down" in failure(renderer, app(f"{server.url}/repo"))
    finally:
        released.set()
