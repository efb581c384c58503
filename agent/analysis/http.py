"""HTTP for metric providers. An error never quotes an address, any part of which may be a secret."""

import base64
import json
import socket
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import quote_plus, unquote, urljoin
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3 import exceptions

from cede.agent.analysis.addresses import is_local
from cede.config.analysis.providers import Endpoint
from cede.config.errors import CedeError

FORM = "application/x-www-form-urlencoded"
_LARGEST = 8 * 2**20
_REDIRECTS = 5
_FAILURES = (  # A subclass stands before its base.
    (socket.gaierror, "the host's name could not be resolved"),
    (exceptions.NewConnectionError, "the server refused the connection, or cannot be reached"),
    (exceptions.TimeoutError, "the server did not answer in time"),
    (exceptions.SSLError, "TLS failed; trust the server's CA through SSL_CERT_FILE, or set `insecure`"),
    (exceptions.ProxyError, "the proxy cannot be reached"),
    (ValueError, "the address or a header is malformed"),
)

warnings.filterwarnings("ignore", category=exceptions.InsecureRequestWarning)  # The user asked for it.


class ProviderError(CedeError):
    """No value could be measured."""


class Rejected(CedeError):
    """The server has said no, and asking again is not wanted."""


@dataclass(frozen=True)
class Answer:
    status: int
    text: str
    location: str = ""

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    def json(self, otherwise: Any = None) -> Any:
        try:
            return json.loads(self.text)
        except (ValueError, RecursionError):
            return otherwise


class Session:
    """The requests of one measurement, under one deadline. `credentials` are for the caller to mask."""

    def __init__(self, endpoint: Endpoint, permits_local: Callable[[], bool]) -> None:
        self._endpoint, self._permits_local = endpoint, permits_local
        self._deadline = time.monotonic() + endpoint.time_limit
        login = endpoint.authentication
        self.credentials = [login.basic_auth.password, login.oauth2.client_secret]

    def request(self, method: str, url: str, body: str = "", content_type: str = "") -> Answer:
        try:
            return self._follow(method, url.strip(), self._headers(url.strip(), content_type), body)
        except (exceptions.HTTPError, OSError, ValueError) as error:
            reasons = (reason for kind, reason in _FAILURES if isinstance(error, kind))
            raise ProviderError(next(reasons, "the connection broke")) from None

    def _follow(self, method: str, url: str, headers: dict[str, str], body: str) -> Answer:
        origin = _origin(url)
        for _ in range(_REDIRECTS):
            answer = self._route(method, url, headers, body)
            if not (300 <= answer.status < 400 and answer.location):
                return answer
            url = urljoin(url, answer.location)
            if _origin(url) != origin:
                raise ProviderError("the server redirects to another origin; use that address instead")
            if answer.status == 303:
                method, body = "GET", ""
        raise ProviderError("the server redirects too often")

    def _headers(self, url: str, content_type: str) -> dict[str, str]:
        headers = {"user-agent": "cede"} | ({"content-type": content_type} if content_type else {})
        login = self._endpoint.authentication
        if login.oauth2.token_url:
            headers["authorization"] = f"Bearer {self._token()}"
        elif login.basic_auth.username:
            headers["authorization"] = _basic(login.basic_auth.username, login.basic_auth.password)
        elif userinfo := urllib3.util.parse_url(url).auth:
            name, _, password = map(unquote, userinfo.partition(":"))
            headers["authorization"] = _basic(name, password)
            self.credentials.append(password)
        # A Secret made from a file ends in a newline.
        headers |= {header.key.lower(): header.value.strip() for header in self._endpoint.headers}
        self.credentials += [
            value.split()[-1]
            for name, value in headers.items()
            if value and any(word in name for word in ("auth", "token", "key", "secret", "cookie"))
        ]
        return headers

    def _token(self) -> str:
        """The library words the grant, and it travels like any other request, under the same rules."""
        from oauthlib.oauth2 import BackendApplicationClient, OAuth2Error

        oauth2 = self._endpoint.authentication.oauth2
        client, url = BackendApplicationClient(oauth2.client_id), oauth2.token_url.strip()
        form = partial(client.prepare_request_body, scope=list(oauth2.scopes) or None)
        login = {"authorization": _basic(quote_plus(oauth2.client_id), quote_plus(oauth2.client_secret))}
        answer = self._follow("POST", url, {"content-type": FORM} | login, form())
        if answer.status in (400, 401, 403):  # Some servers take the client only in the form.
            body = form(include_client_id=True, client_secret=oauth2.client_secret)
            answer = self._follow("POST", url, {"content-type": FORM}, body)
        with suppress(OAuth2Error, TypeError, ValueError):  # Its words could quote the secret.
            if answer.ok:
                return str(client.parse_request_body_response(answer.text)["access_token"])
        raise ProviderError(f"the OAuth2 server gave no token (HTTP {answer.status})")

    def _route(self, method: str, url: str, headers: dict[str, str], body: str) -> Answer:
        """It connects to the very address that was judged, since a name can change its answer."""
        (scheme, host, port), parts = _origin(url), urllib3.util.parse_url(url)
        trust = "CERT_NONE" if self._endpoint.insecure else "CERT_REQUIRED"
        proxy = getproxies().get(scheme)
        if proxy and host not in ("localhost", "127.0.0.1", "::1") and not proxy_bypass(host):
            with suppress(socket.gaierror):  # The proxy may know names that cede does not.
                self._resolve(host, port)
            login = unquote(urllib3.util.parse_url(proxy).auth or "") or None
            proxy_headers = urllib3.make_headers(proxy_basic_auth=login)
            manager = urllib3.ProxyManager(proxy, proxy_headers=proxy_headers, cert_reqs=trust)
            return self._send(manager, method, url, headers, body)

        def direct(address: str) -> Answer:
            pinned = parts._replace(auth=None, host=f"[{address}]" if ":" in address else address).url
            pool = urllib3.PoolManager(cert_reqs=trust, server_hostname=host)
            return self._send(pool, method, pinned, {"host": parts.netloc or host} | headers, body)

        *others, last = self._resolve(host, port)
        for address in others:
            with suppress(exceptions.NewConnectionError):
                return direct(address)
        return direct(last)

    def _resolve(self, host: str, port: int) -> list[str]:
        addresses = [str(each[4][0]) for each in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]
        if any(map(is_local, addresses)) and not self._permits_local():
            hint = "Use a Service's address, or have the operator give --allow-local-analysis."
            raise ProviderError("a confined app may not call a loopback or link-local address", hint=hint)
        return addresses

    def _send(
        self, pool: urllib3.PoolManager, method: str, url: str, headers: dict[str, str], body: str
    ) -> Answer:
        with pool:
            response = pool.urlopen(
                method,
                url,
                body=body.encode() or None,
                headers=headers,
                timeout=urllib3.Timeout(total=self._time_left()),
                retries=False,
                redirect=False,
                preload_content=False,
            )
            with response:
                data = bytearray()
                while chunk := response.read1(65536):
                    self._time_left()
                    data += chunk
                    if len(data) > _LARGEST:
                        raise ProviderError(f"the answer is larger than {_LARGEST // 2**20} MiB")
        return Answer(response.status, data.decode(errors="replace"), response.headers.get("Location", ""))

    def _time_left(self) -> float:
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise exceptions.TimeoutError
        return left


def _origin(url: str) -> tuple[str, str, int]:
    parts = urllib3.util.parse_url(url)
    if parts.scheme not in ("http", "https") or not parts.host:
        raise ProviderError("the address must begin with http:// or https://")
    return parts.scheme, parts.host.strip("[]"), parts.port or (443 if parts.scheme == "https" else 80)


def _basic(name: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{name}:{password}".encode()).decode()
