"""Carries the traffic state that another controller has written over to Git's version of a route."""

from collections.abc import Callable

from msgspec.structs import replace

from cede.config.errors import RouteError
from cede.config.manifest import Manifest, clone, dig
from cede.config.traffic import Route
from cede.routers.core.lanes import FOLLOWED, Lane, recognise
from cede.routers.core.trees import Node, find, nodes
from cede.routers.core.weighted import WeightedRouter
from cede.routers.operations import borrowed, read, restore
from cede.routers.registry import overlay_named


def followed(route: Route) -> Route:
    """The route as Argo Rollouts reads it, which tells backends by their names alone."""
    return replace(route, options=route.options | {FOLLOWED: True})


def with_live_traffic(route: Route, manifest: Manifest, live: Manifest) -> Manifest:
    carrying = restore(route, manifest, borrowed(route, live))
    had, has = ({split.percent for split in read(route, each).splits} for each in (live, carrying))
    if any(had) and (not had & has or any(has - had)):
        raise _disturbs(route, "Keep the route's name and its two backends until the rollout ends.")
    return carrying


def with_additions(
    route: Route, manifest: Manifest, live: Manifest, synced: Manifest | None, rollout: Manifest
) -> Manifest:
    """With what the controller has added that has no name in `managedRoutes`. `synced` is Git's last."""
    manifest, live, is_experiments = clone(manifest), clone(live), _experiment_test(rollout)
    router = overlay_named(route.router, route.key)
    if not isinstance(router, WeightedRouter):
        _keep(live.get("spec", {}), manifest.get("spec", {}), "subsets", is_experiments)
        return manifest
    had, has, before = (router.lanes(route, each) for each in (live, manifest, synced or {}))
    splits = router.steered(route, had)
    for index, lane in recognise([each.identity() for each in splits], router.steered(route, has)).items():
        for field in ("route", "backendRefs"):
            _keep(splits[index].node, lane.node, field, is_experiments)
    in_git = [lane.identity() for lane in has + before]
    for lane in had:
        if _is_plugins_rule(route, lane) and lane.identity() not in in_git:
            # The plugin will delete whichever rule has the index that it noted.
            index, rules = find(live["spec"]["rules"], lane.node), dig(manifest, "spec", "rules", default=[])
            if index > len(rules):
                raise _disturbs(route, "Remove no rule while the canary has a header route.")
            rules.insert(index, lane.node)
    return manifest


def _is_plugins_rule(route: Route, lane: Lane) -> bool:
    """Up to v0.12, the Gateway API plugin gives its header rules no name."""
    shaped = lane.section == "spec.rules" and not lane.name and lane.names == [route.canary]
    return shaped and all(match.get("headers") for match in lane.match)


def _experiment_test(rollout: Manifest) -> Callable[[str], bool]:
    """Tells the Services of a running experiment by name. Its weights reach the status after the route."""
    status = dig(rollout, "status", "canary")
    names = {dig(each, "serviceName") for each in nodes(status, "weights", "additional")}
    if running := dig(status, "currentExperiment"):
        for step in nodes(rollout, "spec", "strategy", "canary", "steps"):
            names |= {dig(each, "service", "name") for each in nodes(step, "experiment", "templates")}
    return lambda name: bool(name) and (name in names or bool(running and name.startswith(f"{running}-")))


def _keep(source: Node, target: Node, field: str, wanted: Callable[[str], bool]) -> None:
    def name(node: Node) -> str:
        return str(dig(node, "destination", "host") or node.get("name") or "")

    if present := [name(node) for node in nodes(target, field)]:
        target[field] += [x for x in nodes(source, field) if wanted(name(x)) and name(x) not in present]


def _disturbs(route: Route, hint: str) -> RouteError:
    what = "this edit would change the traffic of a rollout that another controller is running"
    return RouteError(what, where=route.key, hint=hint)
