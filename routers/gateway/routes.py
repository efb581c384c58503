"""Turns a Rollout's Gateway API settings into Routes.

A Route's options hold the Services' `namespace`, whether the object takes `headers` routes, and for a
selector the objects that are `named` as well, which have Routes of their own.
"""

from collections.abc import Iterator
from typing import Any, Literal

import msgspec

from cede.config.manifest import ObjectKey
from cede.config.traffic import Route, Routing
from cede.routers.core.settings import Name, Settings, service_pair

KEY = "argoproj-labs/gatewayAPI"
GROUP = "gateway.networking.k8s.io"
_KINDS = {"http": "HTTPRoute", "grpc": "GRPCRoute", "tcp": "TCPRoute", "tls": "TLSRoute"}


class Named(Settings, frozen=True):
    name: Name
    use_header_routes: bool = False


class Expression(Settings, frozen=True):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: list[str] = msgspec.field(default_factory=list)


class Selector(Settings, frozen=True):
    match_labels: dict[str, str] = msgspec.field(default_factory=dict)
    match_expressions: list[Expression] = msgspec.field(default_factory=list)


class GatewaySettings(Settings, frozen=True):
    namespace: str = ""
    http_route: str = ""
    grpc_route: str = ""
    tcp_route: str = ""
    tls_route: str = ""
    http_routes: tuple[Named, ...] = ()
    grpc_routes: tuple[Named, ...] = ()
    tcp_routes: tuple[Named, ...] = ()
    tls_routes: tuple[Named, ...] = ()
    http_route_selector: Selector | None = None
    grpc_route_selector: Selector | None = None
    tcp_route_selector: Selector | None = None
    tls_route_selector: Selector | None = None
    config_map: str = ""  # Where the plugin kept its notes up to v0.12. cede needs none.
    disable_in_progress_label: bool = False
    in_progress_label_key: str = ""
    in_progress_label_value: str = ""


def routes_for(routing: Routing, settings: GatewaySettings) -> Iterator[Route]:
    stable, canary = service_pair(routing, KEY)
    labelled = settings.in_progress_label_key or settings.in_progress_label_value
    shared = {"namespace": routing.namespace, "wantsLabel": bool(labelled)}

    def route(kind: str, name: str, selector: Selector | None = None, **options: Any) -> Route:
        return Route(
            KEY,
            ObjectKey(GROUP, kind, settings.namespace or routing.namespace, name),
            "split",
            stable,
            canary,
            fields=(("spec", "rules"),),
            managed=routing.managed_routes,
            selector=msgspec.to_builtins(selector),
            options={key: value for key, value in (shared | options).items() if value},
        )

    for prefix, kind in _KINDS.items():
        headers: dict[str, bool] = {}
        for each in (
            Named(getattr(settings, f"{prefix}_route"), True),
            *getattr(settings, f"{prefix}_routes"),
        ):
            if each.name:
                headers[each.name] = headers.get(each.name) or each.use_header_routes
        yield from (route(kind, name, headers=wanted) for name, wanted in headers.items())
        if (selector := getattr(settings, f"{prefix}_route_selector")) is not None:
            yield route(kind, "", selector, named=sorted(headers))
