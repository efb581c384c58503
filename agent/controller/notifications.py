"""Tells a webhook of what someone on call would want to know. Its troubles never hold up any work."""

import logging
import threading
import time
from queue import Full, Queue
from typing import Literal

import msgspec
import urllib3

from cede.agent.controller.metrics import Metrics
from cede.agent.kube.clock import timestamp
from cede.config.errors import ConfigError
from cede.diffing.results import SCHEMA_VERSION, Result

Kind = Literal["sync-failed", "paused", "aborted", "handed-back"]
KINDS_BY_REASON: dict[str, Kind] = {
    "RolloutPaused": "paused",
    "RolloutAborted": "aborted",
    "RoutesHandedBack": "handed-back",
}

_BACKLOG = 1000
_PAUSES = (0, 1, 5)
_TIMEOUT = 10.0
_LONGEST = 2000

_log = logging.getLogger(__name__)


class Notice(Result, frozen=True, kw_only=True):
    """The body of a generic notification."""

    version: int = SCHEMA_VERSION
    event: Kind
    time: str = msgspec.field(default_factory=lambda: timestamp(time.time()))
    app: str
    rollout: str = ""
    revision: str = ""
    message: str


class Notifier:
    """The address is never logged, since for Slack it is the credential."""

    def __init__(self, url: str, style: str, metrics: Metrics) -> None:
        self._url, self._style, self._metrics = url, style, metrics
        self._waiting: Queue[Notice | None] = Queue(_BACKLOG)
        self._sender = threading.Thread(target=self._deliver_all, name="notify", daemon=True)
        if url:
            _check_address(url)
            self._sender.start()

    def send(self, notice: Notice) -> None:
        try:
            if self._url:
                self._waiting.put_nowait(msgspec.structs.replace(notice, message=notice.message[:_LONGEST]))
        except Full:
            self._metrics.notifications.labels("dropped").inc()

    def close(self, timeout: float) -> None:
        if self._url and not self._waiting.full():
            self._waiting.put(None)
            self._sender.join(timeout)

    def _deliver_all(self) -> None:
        with _pool_for(self._url) as pool:
            while notice := self._waiting.get():
                fault = self._deliver(pool, _slack(notice) if self._style == "slack" else notice)
                self._metrics.notifications.labels("failed" if fault else "sent").inc()
                if fault:
                    _log.warning("a notification (%s) was not delivered: %s", notice.event, fault)

    def _deliver(self, pool: urllib3.PoolManager, body: object) -> str:
        data, headers = msgspec.json.encode(body), {"Content-Type": "application/json"}
        for pause in _PAUSES:
            time.sleep(pause)
            try:
                answer = pool.request(
                    "POST", self._url, data, headers=headers, redirect=False, preload_content=False
                )
            except urllib3.exceptions.HTTPError as error:
                fault = type(error).__name__
                continue
            answer.close()
            fault = "" if answer.status < 300 else f"the server answered {answer.status}"
            if answer.status < 500 and answer.status != 429:
                break
        return fault


def _check_address(url: str) -> None:
    try:
        address = urllib3.util.parse_url(url)
    except ValueError:
        address = urllib3.util.Url()
    if address.scheme not in ("http", "https") or not address.host:
        raise ConfigError("the notification address is not an http or https URL", where="CEDE_NOTIFY_URL")


def _pool_for(url: str) -> urllib3.PoolManager:
    from urllib.request import getproxies, proxy_bypass

    address = urllib3.util.parse_url(url)
    proxy = None if proxy_bypass(address.host or "") else getproxies().get(address.scheme or "")
    if proxy:
        return urllib3.ProxyManager(proxy, retries=False, timeout=_TIMEOUT)
    return urllib3.PoolManager(retries=False, timeout=_TIMEOUT)


def _slack(notice: Notice) -> dict[str, object]:
    """Escaped, so that a commit's text can neither mention a channel nor pose as a link."""
    subject = f"{notice.app}, rollout {notice.rollout}" if notice.rollout else notice.app
    text = f"{subject}: {notice.event.replace('-', ' ')}: {notice.message}"
    return {"text": text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;"), "mrkdwn": False}
