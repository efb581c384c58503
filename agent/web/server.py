"""The agent's HTTP server: probes, metrics and push webhooks."""

import asyncio
import logging
import socket
import threading

import uvicorn
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import BaseRoute, Route

from cede.agent.controller.agent import Agent
from cede.agent.web import webhooks
from cede.agent.web.gauges import Gauges
from cede.config.errors import ConfigError

LARGEST_PAYLOAD = 5 * 2**20
_READ_WITHIN = 10.0
_READING_AT_ONCE = 16
_PER_SECOND, _BURST = 10, 50

_log = logging.getLogger(__name__)


def routes(agent: Agent, webhook_secret: bytes) -> list[BaseRoute]:
    agent.metrics.registry.register(Gauges(agent))

    def probe(problem: str) -> Response:
        return PlainTextResponse(f"{problem or 'ok'}\n", 503 if problem else 200)

    async def healthz(_: Request) -> Response:
        return probe(agent.why_unhealthy())

    async def readyz(_: Request) -> Response:
        return probe(agent.why_unready())

    def metrics(_: Request) -> Response:
        return Response(generate_latest(agent.metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return [
        Route("/healthz", healthz),
        Route("/readyz", readyz),
        Route("/metrics", metrics),
        Route("/api/webhook", _Receiver(agent, webhook_secret).answer, methods=["POST"]),
    ]


class _Receiver:
    def __init__(self, agent: Agent, secret: bytes) -> None:
        self._agent, self._secret = agent, secret
        # Apart, so that strangers cannot use up the provider's allowance.
        self._limits = {known: webhooks.RateLimit(_PER_SECOND, _BURST) for known in (True, False)}
        self._reading = 0

    async def answer(self, request: Request) -> Response:
        status, text = await self._receive(request)
        self._agent.metrics.webhooks.labels(status).inc()
        return PlainTextResponse(f"{text}\n", status, {"Retry-After": "1"} if status == 429 else {})

    async def _receive(self, request: Request) -> tuple[int, str]:
        if not self._secret:
            return 403, "webhooks are off, because the agent has no webhook secret"
        if self._reading >= _READING_AT_ONCE:
            return 429, "too many requests"
        try:
            body = await self._read(request)
        except (TimeoutError, ClientDisconnect):
            return 408, "the payload did not arrive in time"
        if body is None:
            return 413, f"the payload is larger than {LARGEST_PAYLOAD} bytes"
        authentic = webhooks.is_authentic(request.headers, body, self._secret)
        if not self._limits[authentic].allows():
            return 429, "too many requests"
        if not authentic:
            return 401, "the signature or token is missing or wrong"
        if not webhooks.is_push(request.headers):
            return 200, "ignored: not a push"
        if not (urls := webhooks.pushed_urls(body)):
            return 400, "the payload names no repository; send it as application/json"
        count = await asyncio.to_thread(self._agent.pushed, urls)
        return 200, f"apps that use this repository: {count}"

    async def _read(self, request: Request) -> bytes | None:
        body = bytearray()
        self._reading += 1
        try:
            async with asyncio.timeout(_READ_WITHIN):
                async for chunk in request.stream():
                    body += chunk
                    if len(body) > LARGEST_PAYLOAD:
                        return None
        finally:
            self._reading -= 1
        return bytes(body)


class Server:
    """Binds at once, so that a taken port is an error before anything has changed."""

    def __init__(self, listen: str) -> None:
        self._socket = _bind(listen)
        host, port = self._socket.getsockname()[:2]
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        self._server: uvicorn.Server | None = None

    def start(self, served: list[BaseRoute]) -> None:
        config = uvicorn.Config(
            Starlette(routes=served), log_config=None, access_log=False, server_header=False, lifespan="off"
        )
        self._server = uvicorn.Server(config)
        threading.Thread(target=self._server.run, args=[[self._socket]], name="http", daemon=True).start()
        _log.info("listening on %s", self.url, extra={"address": self.url})

    def close(self) -> None:
        if self._server:
            self._server.should_exit = True
        else:
            self._socket.close()


def _bind(listen: str) -> socket.socket:
    host, _, port = listen.rpartition(":")
    if not (port.isascii() and port.isdigit() and int(port) < 2**16):
        hint = "Write HOST:PORT, such as 127.0.0.1:8321, or 0.0.0.0:8321 for every interface."
        raise ConfigError(f"{listen!r} is not an address", where="--listen", hint=hint)
    host = host.strip("[]") or "127.0.0.1"
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, int(port)), family=family)
    except OSError as error:
        reason = (error.strerror or "").partition(" (while")[0]
        hint = "Choose another with --listen; port 0 takes any free one."
        raise ConfigError(f"cannot listen on {listen}: {reason}", hint=hint) from None
    # Connections inherit this. Without it, each answer's body waits for its head to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
