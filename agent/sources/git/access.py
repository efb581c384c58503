"""Turns what Argo CD's Secrets and ConfigMaps say of a repository into settings for Git."""

import base64
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from cede.agent.sources.common.credentials import Access, http_access, ssh_command
from cede.agent.sources.common.urls import Remote
from cede.config.argocd.logins import Login


@contextmanager
def git_access(remote: Remote, login: Login, *, trusted: bool, ssh: str) -> Iterator[Access]:
    """Keys and certificates have to be files. They last for one fetch, in a private folder."""
    login.check_supported()
    if not (login.ssh_key or login.known_hosts or login.certificate or login.authorities):
        yield _access(remote, login, Path(os.devnull), trusted, ssh)
        return
    with tempfile.TemporaryDirectory(prefix="cede-login-") as folder:
        yield _access(remote, login, Path(folder), trusted, ssh)


def _access(remote: Remote, login: Login, folder: Path, trusted: bool, ssh: str) -> Access:
    def file(name: str, text: str) -> str:
        if text:
            (folder / name).touch(0o600)
            (folder / name).write_text(text.replace("\r\n", "\n") + "\n")
        return str(folder / name) if text else ""

    if remote.scheme == "ssh":
        key, hosts = file("key", login.ssh_key), file("known_hosts", login.known_hosts)
        return Access(environment={"GIT_SSH_COMMAND": ssh_command(ssh, key, hosts, insecure=login.insecure)})
    if login.password:
        remote = replace(remote, username=login.username, password=login.password)
    access = http_access(remote, trusted=trusted and not login.has_credentials)
    settings = list(access.settings)
    if login.has_credentials:
        settings.append(("http.followRedirects", "false"))
    basic = base64.b64encode(f"{login.username or 'x-access-token'}:{login.password}".encode()).decode()
    if login.password and login.force_basic:
        settings.append(("http.extraHeader", f"Authorization: Basic {basic}"))
    elif login.bearer_token and not login.password:
        settings.append(("http.extraHeader", f"Authorization: Bearer {login.bearer_token}"))
    if login.proxy:
        settings.append(("http.proxy", login.proxy))
    pair = file("client.pem", login.certificate)
    environment = {
        "GIT_SSL_CAINFO": file("ca.pem", login.authorities),
        "GIT_SSL_CERT": pair,
        "GIT_SSL_KEY": pair,
        "GIT_SSL_NO_VERIFY": "1" if login.insecure else "",
        "no_proxy": login.no_proxy,
        "NO_PROXY": login.no_proxy,
    }
    given = {name: value for name, value in environment.items() if value}
    return Access(tuple(settings), access.environment | given, (*access.secrets, *login.secrets))
