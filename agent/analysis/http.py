"""HTTP for metric providers. An error never quotes an address, any part of which may be a secret."""

import base64
import json
import time
import warnings
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote_plus, unquote, urlencode, urljoin
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3 import exceptions

from cede.config.analysis.providers import Prometheus, Web, timeout_of
from cede.config.errors import CedeError
from cede.config.manifest import dig

FORM = "application/x-www-form-urlencoded"
_LARGEST = 8 * 2**20
_REDIRECTS = 5
_FAILURES = (  # A subclass stands before its base.
    (exceptions.NameResolutionError, "the host's name could not be resolved"),
    (exceptions.NewConnectionError, "the server refused the connection, or cannot be reached"),
    (exceptions.TimeoutError, "the server did not answer in time"),
    (exceptions.SSLError, "TLS failed; trust the server's CA through SSL_CERT_FILE, or set `insecure`"),
    (exceptions.ProxyError, "the proxy cannot be reached"),
    (ValueError, "the address or a header is malformed"),
)

warnings.filterwarnings("ignore", category=exceptions.InsecureRequestWarning)  # The user asked for it.


class ProviderError(CedeError):
    """No value could be measured."""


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

    def __init__(self, endpoint: Prometheus | Web) -> None:
        self._endpoint = endpoint
        self._deadline = time.monotonic() + timeout_of(endpoint)
        login = endpoint.authentication
        self.credentials = [login.basic_auth.password, login.oauth2.client_secret]

    def request(self, method: str, url: str, body: str = "", content_type: str = "") -> Answer:
        try:
            return self._follow(method, url.strip(), body, content_type)
        except (exceptions.HTTPError, OSError, ValueError) as error:
            reasons = (reason for kind, reason in _FAILURES if isinstance(error, kind))
            raise ProviderError(next(reasons, "the connection broke")) from None

    def _follow(self, method: str, url: str, body: str, content_type: str) -> Answer:
        origin = _origin(url)
        headers = self._headers(url, content_type)
        for _ in range(_REDIRECTS):
            answer = self._send(method, url, headers, body)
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
        """OAuth2's client credentials grant. Servers take the client in a header or in the form."""
        client = self._endpoint.authentication.oauth2
        form = {"grant_type": "client_credentials"} | (
            {"scope": " ".join(client.scopes)} if client.scopes else {}
        )
        login = {"authorization": _basic(quote_plus(client.client_id), quote_plus(client.client_secret))}
        answer = self._send("POST", client.token_url, {"content-type": FORM} | login, urlencode(form))
        if answer.status in (400, 401, 403):
            form |= {"client_id": client.client_id, "client_secret": client.client_secret}
            answer = self._send("POST", client.token_url, {"content-type": FORM}, urlencode(form))
        token = dig(answer.json(), "access_token")
        if not answer.ok or not isinstance(token, str):
            raise ProviderError(f"the OAuth2 server gave no token (HTTP {answer.status})")
        return token

    def _send(self, method: str, url: str, headers: dict[str, str], body: str) -> Answer:
        with self._pool(url) as pool:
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

    def _pool(self, url: str) -> urllib3.PoolManager:
        scheme, host, _ = _origin(url)
        trust = "CERT_NONE" if self._endpoint.insecure else "CERT_REQUIRED"
        proxy = getproxies().get(scheme)
        if not proxy or host in ("localhost", "127.0.0.1", "[::1]") or proxy_bypass(host):
            return urllib3.PoolManager(cert_reqs=trust)
        login = urllib3.make_headers(
            proxy_basic_auth=unquote(urllib3.util.parse_url(proxy).auth or "") or None
        )
        return urllib3.ProxyManager(proxy, proxy_headers=login, cert_reqs=trust)

    def _time_left(self) -> float:
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise exceptions.TimeoutError
        return left


def _origin(url: str) -> tuple[str, str, int | None]:
    parts = urllib3.util.parse_url(url)
    if parts.scheme not in ("http", "https") or not parts.host:
        raise ProviderError("the address must begin with http:// or https://")
    return parts.scheme, parts.host, parts.port


def _basic(name: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{name}:{password}".encode()).decode()
