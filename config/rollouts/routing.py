"""Reads how a Rollout reaches its users, and nothing else about it."""

from typing import Any

from cede.config.manifest import Manifest, dig
from cede.config.rollouts.flagger.names import CanaryNames
from cede.config.traffic import Routing

_NOT_ROUTERS = ("managedRoutes", "maxTrafficWeight", "plugins")


def routing_of(rollout: Manifest) -> Routing:
    """Never raises: it also reads Rollouts that another controller drives, with features cede lacks."""
    if rollout.get("kind") == "Canary":
        return CanaryNames.of(rollout).routing
    traffic = _mapping(dig(rollout, "spec", "strategy", "canary", "trafficRouting"))
    routers = {key: value for key, value in traffic.items() if key not in _NOT_ROUTERS and value is not None}
    managed = traffic.get("managedRoutes")
    names = [_text(entry, "name") for entry in managed] if isinstance(managed, list) else []
    scale = traffic.get("maxTrafficWeight")
    stable, canary = _services(rollout)
    return Routing(
        namespace=_text(rollout, "metadata", "namespace"),
        rollout=_text(rollout, "metadata", "name"),
        stable_service=stable,
        canary_service=canary,
        routers=routers | _mapping(traffic.get("plugins")),
        managed_routes=tuple(dict.fromkeys(filter(None, names))),
        scale=scale if isinstance(scale, int) and scale > 0 else 100,
    )


def _services(rollout: Manifest) -> tuple[str, str]:
    strategy = dig(rollout, "spec", "strategy")
    if blue_green := dig(strategy, "blueGreen"):
        return _text(blue_green, "activeService"), _text(blue_green, "previewService")
    if ping_pong := dig(strategy, "canary", "pingPong"):
        ping, pong = _text(ping_pong, "pingService"), _text(ping_pong, "pongService")
        # Argo Rollouts makes ping stable at the first deploy, and swaps at each promotion. cede never swaps.
        return (pong, ping) if dig(rollout, "status", "canary", "stablePingPong") == "pong" else (ping, pong)
    return _text(strategy, "canary", "stableService"), _text(strategy, "canary", "canaryService")


def _text(tree: Any, *keys: str) -> str:
    value = dig(tree, *keys)
    return value if isinstance(value, str) else ""


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
