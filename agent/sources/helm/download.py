"""Downloads a chart with the login of a Secret.

Helm would send the login on along a redirect to another path, port or subdomain, so it is not given it.
"""

import ssl
import tempfile
from pathlib import Path
from typing import Any
from urllib.parse import urljoin, urlsplit
from urllib.request import getproxies, proxy_bypass_environment  # type: ignore[attr-defined]

import urllib3
import yaml

from cede.agent.sources.common import versions
from cede.agent.sources.common.processes import timeout
from cede.agent.sources.common.urls import Remote, display_url
from cede.config.argocd.logins import Address, Login
from cede.config.errors import SourceError
from cede.config.manifest import dig

_LIMIT = 100 << 20
_REDIRECTS = 5


def download_chart(repository: str, chart: str, wanted: str, login: Login) -> bytes:
    login.check_supported()
    base = Remote.parse(repository).url.rstrip("/") + "/"
    try:
        # Every scalar as text, or the version 1.10 would be the number 1.1.
        index = yaml.load(_get(base + "index.yaml", base, login), yaml.CBaseLoader)
        listed: dict[str, Any] = {x["version"]: x["urls"] for x in dig(index, "entries", chart, default=())}
        version = wanted if wanted in listed else versions.highest_match(_range(wanted), listed)
        if version is None:
            raise SourceError(f"the repository has no chart {chart} at {wanted}", where=display_url(base))
        url = urljoin(base, listed[version][0])
    except (yaml.YAMLError, LookupError, TypeError, ValueError):
        raise SourceError("index.yaml is not a Helm repository's index", where=display_url(base)) from None
    return _get(url, base, login)


def _range(wanted: str) -> str:
    return "*" if wanted in ("", "HEAD") else wanted


def _get(url: str, base: str, login: Login) -> bytes:
    """The login is for the repository's own server, and ends at the first redirect."""
    where = display_url(url)
    for hop in range(_REDIRECTS + 1):
        home = Address.of(url)[:2] == Address.of(base)[:2]
        same_name = Address.of(url).hostname == Address.of(base).hostname  # Authorities are listed by that.
        try:
            with _pool(url, login, same_name=same_name, logs_in=home and not hop) as pool:
                headers = _headers(login) if home and not hop else {}
                answer = pool.request("GET", url, headers=headers, redirect=False, preload_content=False)
                if location := answer.get_redirect_location():
                    url = urljoin(url, location)
                    continue
                data = answer.read(_LIMIT + 1, decode_content=False)
        except (urllib3.exceptions.SSLError, ssl.SSLError):
            hint = "Check argocd-tls-certs-cm, and the Secret's client certificate."
            raise SourceError("the TLS certificate is not trusted", where=where, hint=hint) from None
        except (urllib3.exceptions.HTTPError, ValueError):
            raise SourceError("cannot connect to the server", where=where) from None
        if answer.status != 200:
            refused = answer.status in (401, 403) and login.origin
            hint = f"Check {login.origin}. Its login follows no redirect, and goes to no other host."
            raise SourceError(
                f"the server answered {answer.status}", where=where, hint=hint if refused else ""
            )
        if len(data) > _LIMIT:
            raise SourceError(f"the file is over {_LIMIT >> 20} MiB", where=where)
        return data
    raise SourceError("there are too many redirects", where=where)


def _headers(login: Login) -> dict[str, str]:
    if login.password:
        return urllib3.make_headers(
            basic_auth=f"{login.username}:{login.password}", basic_auth_encoding="utf-8"
        )
    return {"Authorization": f"Bearer {login.bearer_token}"} if login.bearer_token else {}


def _pool(url: str, login: Login, *, same_name: bool, logs_in: bool) -> urllib3.PoolManager:
    context = ssl.create_default_context(cadata=(same_name and login.authorities) or None)
    if same_name and login.insecure:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if logs_in and login.certificate:
        with tempfile.TemporaryDirectory(prefix="cede-login-") as folder:
            (file := Path(folder, "client.pem")).write_text(login.certificate)
            context.load_cert_chain(file, password="")
    options: dict[str, Any] = {"ssl_context": context, "retries": False, "timeout": timeout()}
    options["cert_reqs"], parts = context.verify_mode, urlsplit(url)
    proxies = {parts.scheme: login.proxy, "no": login.no_proxy} if login.proxy else getproxies()
    if (proxy := proxies.get(parts.scheme)) and not proxy_bypass_environment(parts.netloc, proxies):
        account = urllib3.util.parse_url(proxy).auth
        headers = urllib3.make_headers(proxy_basic_auth=account)
        return urllib3.ProxyManager(proxy, proxy_headers=headers, **options)
    return urllib3.PoolManager(**options)
