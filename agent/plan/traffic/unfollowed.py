"""Rollouts that another controller runs through a router that cede lacks, so that their route is unknown."""

from cede.agent.plan.steps import Apply, failed
from cede.agent.plan.traffic.claims import is_in_flight, may_be_route
from cede.config.errors import CedeError, UnsupportedError
from cede.config.manifest import Manifest, ObjectKey
from cede.config.names import DRIVEN_KINDS
from cede.config.rollouts.routing import routing_of
from cede.diffing.results import Cause
from cede.routers.discovery import routes_of


def lacking_router(rollout: Manifest) -> str:
    """One that cede does not have, or whose settings it cannot read."""
    routing = routing_of(rollout)
    for key in routing.routers:
        try:
            routes_of(routing, key, strict=False)
        except CedeError:
            return key
    return ""


def may_be_unknown_route(key: ObjectKey, rollout: ObjectKey) -> bool:
    """Whether a rollout with such a router might be steering through this object."""
    steerable = may_be_route(key) and key.kind != "Service" and key.group_kind not in DRIVEN_KINDS
    return steerable and key.namespace == rollout.namespace


def spare_unknown_routes(steps: list[Apply]) -> list[Apply]:
    """In mid-canary, drift in anything that could be the route may well be the canary's weights."""
    for rollout in (step for step in steps if step.key.group_kind in DRIVEN_KINDS):
        if rollout.live and is_in_flight(rollout.live) and (router := lacking_router(rollout.live)):
            steps = [_spare(step, rollout, router) for step in steps]
    return steps


def _spare(step: Apply, rollout: Apply, router: str) -> Apply:
    key = step.key
    drifted = [change.path for change in step.diff.changes if change.cause in (Cause.DRIFT, Cause.BOTH)]
    if not (drifted and may_be_unknown_route(key, rollout.key)):
        return step
    error = UnsupportedError(
        f"{drifted[0]} has drifted, and may be the traffic of {rollout.key}, "
        f"whose router {router!r} cede does not support",
        where=key,
        hint="Add an ignore rule for the route's weights, or wait until the rollout ends.",
    )
    return failed(step.wanted, error, step.live)
