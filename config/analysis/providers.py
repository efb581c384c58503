"""Where a metric's values come from: the settings of each provider."""

import re
from typing import TYPE_CHECKING, Any

from cede.config.analysis.conditions import parse_condition
from cede.config.durations import parse_duration
from cede.config.errors import ConfigError
from cede.config.files.place import Block, Place
from cede.config.manifest import dig

if TYPE_CHECKING:
    import jsonpath

_HEADER_NAME = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")


class Header(Block, frozen=True):
    key: str
    value: str = ""


class BasicAuth(Block, frozen=True):
    username: str = ""
    password: str = ""


class OAuth2(Block, frozen=True):
    token_url: str = ""
    client_id: str = ""
    client_secret: str = ""
    scopes: tuple[str, ...] = ()


class Authentication(Block, frozen=True):
    basic_auth: BasicAuth = BasicAuth()
    oauth2: OAuth2 = OAuth2()
    sigv4: dict[str, Any] = {}  # Refused unless empty, which is how Go clients write "none".


class Endpoint(Block, frozen=True, kw_only=True):
    headers: tuple[Header, ...] = ()
    insecure: bool = False
    authentication: Authentication = Authentication()


class RangeQuery(Block, frozen=True):
    start: str
    end: str
    step: str


class Prometheus(Endpoint, frozen=True):
    query: str
    address: str = ""
    timeout: int = 30
    range_query: RangeQuery | None = None


class Web(Endpoint, frozen=True):
    url: str
    method: str = "GET"
    body: str = ""
    json_body: Any = None
    timeout_seconds: int = 10
    json_path: str = ""


class Job(Block, frozen=True):
    spec: dict[str, Any]
    metadata: dict[str, Any] = {}


Provider = Prometheus | Web | Job
_PROVIDERS: dict[str, type[Provider]] = {"prometheus": Prometheus, "web": Web, "job": Job}


def provider_name(provider: Provider) -> str:
    return type(provider).__name__.lower()


def read_provider(value: Any, place: Place) -> Provider:
    given = {name: settings for name, settings in place.mapping(value).items() if settings is not None}
    for name in given.keys() - _PROVIDERS.keys():
        plugins = f" ({', '.join(place.at(name).mapping(given[name]))})" if name == "plugin" else ""
        raise place.unsupported(f"the metric provider {name}{plugins}", "Use prometheus, web or job.")
    if len(given) != 1:
        raise place.error("a metric needs exactly one provider", "Give one of prometheus, web and job.")
    [(name, settings)] = given.items()
    place = place.at(name)
    provider: Provider = place.convert(settings, _PROVIDERS[name])
    if isinstance(provider, Job):
        if not dig(provider.spec, "template", "spec", "containers"):
            raise place.at("spec").error("the Job has no containers")
        for part in ("labels", "annotations"):
            place.at("metadata", part).text_map(provider.metadata.get(part))
        return provider
    _check_endpoint(provider, place)
    if isinstance(provider, Web):
        _check_web(provider, place)
    elif provider.range_query:
        check_expression(provider.range_query.start, place.at("rangeQuery", "start"))
        check_expression(provider.range_query.end, place.at("rangeQuery", "end"))
        read_duration(provider.range_query.step, place.at("rangeQuery", "step"))
    return provider


def _check_endpoint(endpoint: Prometheus | Web, place: Place) -> None:
    login = endpoint.authentication
    if any(login.sigv4.values()):
        raise place.at("authentication").unsupported("sigv4 authentication", "Query through a signing proxy.")
    if login.oauth2.token_url and not (login.oauth2.client_id and login.oauth2.client_secret):
        raise place.at("authentication", "oauth2").error("`clientId` and `clientSecret` are both needed")
    if timeout_of(endpoint) < 0:
        raise place.error("the timeout is negative")
    for index, header in enumerate(endpoint.headers):
        if not _HEADER_NAME.fullmatch(header.key):
            raise place.at("headers", index, "key").error("this is not a header's name")


def timeout_of(endpoint: Prometheus | Web) -> int:
    return (endpoint.timeout_seconds or 10) if isinstance(endpoint, Web) else (endpoint.timeout or 30)


def _check_web(web: Web, place: Place) -> None:
    if web.method not in ("GET", "POST", "PUT"):
        raise place.at("method").error("the method must be GET, POST or PUT")
    if web.body and web.json_body is not None:
        raise place.error("`body` and `jsonBody` exclude each other")
    if web.method == "GET" and (web.body or web.json_body is not None):
        raise place.error("a GET request has no body", "Set `method` to POST or PUT.")
    try:
        compile_json_path(web.json_path)
    except ConfigError as error:
        raise place.at("jsonPath").error(error.what, error.hint) from None


def compile_json_path(text: str) -> "jsonpath.JSONPath | jsonpath.CompoundJSONPath":
    """kubectl's spelling: braces around the path, an optional `$`, and `\\.` for a dot in a name."""
    import jsonpath

    failure = ConfigError("this is not a JSON path", hint="Write one path in braces: {$.data.ok}")
    braced = re.fullmatch(r"\{([^{}]*)\}", text.strip() or "{$}")
    if not braced:
        raise failure
    path = braced[1].strip().removeprefix("$").removesuffix(".")
    path = re.sub(r"\.((?:[\w/-]*\\\.)+[\w/-]*)", lambda name: "['" + name[1].replace("\\", "") + "']", path)
    try:
        return jsonpath.compile("$" + path)
    except jsonpath.JSONPathError:
        raise failure from None


def check_expression(text: str, place: Place) -> None:
    try:
        parse_condition(text)
    except ConfigError as error:
        raise type(error)(error.what, where=place, hint=error.hint) from None


def read_duration(text: str, place: Place) -> float:
    try:
        return parse_duration(text or 0)
    except ConfigError as error:
        raise place.error("this is not a duration", error.hint) from None
