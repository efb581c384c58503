import platform
import signal
import sys
import tempfile

import pytest

from cede.agent.sandbox.binaries import BIN_SETTING, CHANNEL_SETTING, find_binary
from cede.agent.sandbox.errors import SandboxError
from tests.support.cli import run_cede


@pytest.fixture(autouse=True)
def bare_machine(tmp_path, monkeypatch):
    """Nothing on PATH, an empty cache, and a channel that has no packages."""
    monkeypatch.delenv(BIN_SETTING, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "path"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv(CHANNEL_SETTING, (tmp_path / "channel").as_uri())


def program(folder, name):
    folder.mkdir(exist_ok=True)
    (folder / name).touch(0o755)
    return folder / name


def test_the_setting_comes_before_the_path(tmp_path, monkeypatch):
    assert program(tmp_path / "path", "etcd") == find_binary("etcd")
    monkeypatch.setenv(BIN_SETTING, str(tmp_path / "own"))
    with pytest.raises(SandboxError, match="not a directory"):
        find_binary("etcd")
    assert program(tmp_path / "own", "etcd") == find_binary("etcd")


def test_an_unsupported_platform_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    monkeypatch.setattr(platform, "machine", lambda: "arm64")
    monkeypatch.setattr(signal, "signal", lambda *_: None)  # This process keeps its handlers.
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    outcome = run_cede("sandbox")
    assert (outcome.exit_code, outcome.stdout) == (2, "")
    for expected in (
        "Darwin arm64",
        "etcd 3.4",
        "kube-apiserver 1.",
        "kube-controller-manager 1.",
        BIN_SETTING,
    ):
        assert expected in outcome.stderr
    assert list(tmp_path.iterdir()) == []


def test_a_failed_installation_says_what_to_do_and_is_not_taken_for_complete():
    for _ in range(2):
        with pytest.raises(SandboxError, match=r"(?s)could not install etcd.*Install etcd .* yourself"):
            find_binary("etcd")


def test_a_missing_installer_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "rattler", None)
    with pytest.raises(SandboxError, match="`sandbox` extra"):
        find_binary("etcd")
