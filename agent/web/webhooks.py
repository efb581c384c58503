"""Push webhooks. A payload only says which repository to fetch: what it says of commits is not believed."""

import hashlib
import hmac
import time
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from cede.config.manifest import dig

_EVENT_HEADERS = ("x-gitea-event", "x-gogs-event", "x-github-event", "x-gitlab-event", "x-event-key")
_PUSHES = {"push", "Push Hook", "Tag Push Hook", "System Hook", "repo:push", "repo:refs_changed"}
_ADDRESS_FIELDS = ("html_url", "clone_url", "ssh_url", "web_url", "git_http_url", "git_ssh_url")
_LONGEST_URL = 2000


def is_authentic(headers: Mapping[str, str], body: bytes, secret: bytes) -> bool:
    """`headers` have lower-case names. SHA-1 signatures are not accepted."""
    signature = hmac.new(secret, body, hashlib.sha256).hexdigest().encode()
    expected = {
        "x-hub-signature-256": b"sha256=" + signature,  # GitHub
        "x-hub-signature": b"sha256=" + signature,  # Bitbucket
        "x-gitea-signature": signature,
        "x-gogs-signature": signature,
        "x-gitlab-token": secret,
    }
    return bool(secret) and any(
        hmac.compare_digest(headers.get(name, "").encode("latin-1", "replace"), value)
        for name, value in expected.items()
    )


def is_push(headers: Mapping[str, str]) -> bool:
    return any(headers.get(name) in _PUSHES for name in _EVENT_HEADERS)


def pushed_urls(body: bytes) -> list[str]:
    """Every address that the payload gives for its repository. Empty if it is not understood."""
    try:
        payload = msgspec.json.decode(body)
    except (ValueError, RecursionError):
        return []
    urls: list[Any] = [
        dig(payload, part, name) for part in ("repository", "project") for name in _ADDRESS_FIELDS
    ]
    urls.append(dig(payload, "repository", "links", "html", "href"))
    clones = dig(payload, "repository", "links", "clone")
    urls += [dig(each, "href") for each in clones[:10]] if isinstance(clones, list) else []
    return [url for url in urls if isinstance(url, str) and 0 < len(url) <= _LONGEST_URL]


class RateLimit:
    """A token bucket, for one thread."""

    def __init__(self, per_second: float, burst: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._per_second, self._burst, self._clock = per_second, burst, clock
        self._tokens, self._counted_at = float(burst), clock()

    def allows(self) -> bool:
        now = self._clock()
        self._tokens = min(self._tokens + (now - self._counted_at) * self._per_second, self._burst)
        self._counted_at = now
        if self._tokens < 1:
            return False
        self._tokens -= 1
        return True
