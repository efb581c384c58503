"""The dashboard's routes on the agent's HTTP server. All of them are GET."""

import functools
import hashlib
from collections.abc import Callable
from importlib import resources
from pathlib import PurePath
from urllib.parse import quote

import msgspec
from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from cede.agent.controller.agent import Agent
from cede.agent.web.dashboard.access import Access, Refusal
from cede.agent.web.dashboard.answers import Answers, Unknown
from cede.config.errors import CedeError

_JSON = "application/json"
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_COMPRESSION = [Middleware(GZipMiddleware, minimum_size=4096, compresslevel=1)]
_HEADERS = {
    # With Trusted Types, the browser refuses to make markup of any string, whatever a script asks.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def dashboard_routes(agent: Agent, access: Access) -> list[BaseRoute]:
    answers = Answers(agent)

    def data(answer: Callable[..., object], request: Request) -> Response:
        if refusal := access.to_data(request.headers):
            return _refuse(refusal)
        try:
            body = msgspec.json.encode(answer(**request.path_params))
        except CedeError as error:
            return _refuse(Refusal(404 if isinstance(error, Unknown) else 503, str(error)))
        return _send(request, body, _JSON, {"Cede-Unready": quote(agent.why_unready(), safe=" ")})

    def page(name: str, request: Request) -> Response:
        if refusal := access.to_page(request.headers):
            return Response(f"{refusal.reason}\n", refusal.status, _HEADERS, "text/plain")
        return _send(request, (folder / name).read_bytes(), _TYPES[PurePath(name).suffix], {})

    folder = resources.files("cede.agent.web.dashboard")
    files = [each.name for each in folder.iterdir() if PurePath(each.name).suffix in _TYPES]
    api: dict[str, Callable[..., object]] = {
        "apps": answers.apps,
        "apps/{app:path}": answers.app,
        "diffs/{app:path}": answers.diff,
        "rollouts/{app:path}/{kind}/{namespace}/{name}": answers.rollout,
    }
    served = {f"/api/v1/{path}": functools.partial(data, answer) for path, answer in api.items()}
    served |= {"/" + name.removesuffix("index.html"): functools.partial(page, name) for name in files}
    return [Route(path, endpoint, middleware=_COMPRESSION) for path, endpoint in served.items()]


def _send(request: Request, body: bytes, media_type: str, extra: dict[str, str]) -> Response:
    tag = f'W/"{hashlib.blake2b(body, digest_size=12).hexdigest()}"'
    headers = _HEADERS | {name: value for name, value in extra.items() if value} | {"ETag": tag}
    if request.headers.get("if-none-match") == tag:
        return Response(None, 304, headers)
    return Response(body, 200, headers, media_type)


def _refuse(refusal: Refusal) -> Response:
    challenge = {"WWW-Authenticate": "Bearer"} if refusal.status == 401 else {}
    body = msgspec.json.encode({"error": refusal.reason})
    return Response(body, refusal.status, _HEADERS | challenge, _JSON)
