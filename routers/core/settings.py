"""Parses the settings that a Rollout gives a router."""

from collections.abc import Iterator
from typing import Annotated, Any

import msgspec
from msgspec import inspect

from cede.config.errors import RouteError, UnsupportedError
from cede.config.traffic import Routing

Name = Annotated[str, msgspec.Meta(min_length=1)]


class Settings(msgspec.Struct, frozen=True, rename="camel"):
    """Base of each router's settings."""


def place_of(routing: Routing, router: str) -> str:
    field = f"plugins[{router}]" if "/" in router else router
    return f"Rollout {routing.namespace}/{routing.rollout}, trafficRouting.{field}"


def parse(routing: Routing, router: str, shape: Any, *, strict: bool) -> Any:
    given = _without_nulls(routing.routers[router] or {})
    if "/" in router:
        given = _in_any_case(given, inspect.type_info(shape))
    try:
        parsed = msgspec.convert(given, shape)
    except msgspec.ValidationError as error:
        raise RouteError(str(error), where=place_of(routing, router), hint="Correct that setting.") from None
    if strict and (unknown := list(_unknown_keys(given, msgspec.to_builtins(parsed)))):
        raise UnsupportedError(
            f"unknown setting {', '.join(unknown)}",
            where=place_of(routing, router),
            hint="Check its spelling, or remove it.",
        )
    return parsed


def service_pair(routing: Routing, router: str) -> tuple[str, str]:
    if not (routing.stable_service and routing.canary_service):
        raise RouteError(
            "this router needs two Services to split traffic between",
            where=place_of(routing, router),
            hint="Set stableService and canaryService under spec.strategy.canary.",
        )
    return routing.stable_service, routing.canary_service


def _without_nulls(tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: _without_nulls(value) for key, value in tree.items() if value is not None}
    return [_without_nulls(item) for item in tree] if isinstance(tree, list) else tree


def _in_any_case(given: Any, shape: inspect.Type) -> Any:
    """No CRD checks a plugin's settings, and Go reads their keys in any case."""
    match shape, given:
        case inspect.UnionType(types=(first, *_)), _:
            return _in_any_case(given, first)
        case inspect.CollectionType(item_type=item_type), list():
            return [_in_any_case(item, item_type) for item in given]
        case inspect.StructType(fields=fields), dict():
            known = {field.encode_name.lower(): field for field in fields}
            return dict(
                (field.encode_name, _in_any_case(value, field.type))
                if (field := known.get(key.lower()))
                else (key, value)
                for key, value in given.items()
            )
    return given


def _unknown_keys(given: Any, understood: Any, prefix: str = "") -> Iterator[str]:
    if isinstance(given, list):
        for item, parsed in zip(given, understood, strict=False):
            yield from _unknown_keys(item, parsed, prefix)
    elif isinstance(given, dict):
        for key, value in given.items():
            if key in understood:
                yield from _unknown_keys(value, understood[key], f"{prefix}{key}.")
            else:
                yield f"{prefix}{key}"
