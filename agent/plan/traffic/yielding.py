"""Argo Rollouts watches Istio's objects and at once undoes what it dislikes, so cede must not insist."""

from dataclasses import replace

from cede import routers
from cede.agent.loans.holding import roots_of
from cede.agent.plan.traffic.claims import Claim
from cede.config.errors import RouteError
from cede.config.manifest import Manifest, dig
from cede.config.names import ROLLOUT_KIND
from cede.config.traffic import Route, Split, Traffic
from cede.diffing.ownership import borrowed_paths, owners_of
from cede.routers.istio.routes import GROUP

_ARGO = "rollouts-controller"


def yielding(claim: Claim, route: Route, manifest: Manifest, live: Manifest, synced: Manifest) -> Manifest:
    """`manifest` as far as Argo Rollouts lets it stand. `synced` is Git's last version."""
    if (route.key.group, claim.rollout.group_kind) != (GROUP, ROLLOUT_KIND):
        return manifest
    dropped = (_parts(route, manifest) & _parts(route, synced)) - _parts(route, live)
    wrote = (borrowed_paths(each, roots_of(route)[:1]) for each in owners_of(live) if each.manager == _ARGO)
    if dropped and any(wrote) and claim.followed():
        raise RouteError(
            f"Argo Rollouts has deleted {min(dropped)}, and would do so again at once",
            where=route.key,
            hint="It keeps only stable and canary. Give other subsets a DestinationRule of their own, "
            "and list those that the route leads to under the Rollout's additionalSubsetNames.",
        )
    wanted, found = (routers.read(route, each).splits for each in (manifest, live))
    if wanted == found or found != tuple(map(_out_of_100, wanted)):
        return manifest
    edited = wanted != routers.read(route, routers.overlay(route, synced, Traffic())).splits
    if edited or not claim.followed():
        return manifest
    return routers.restore(route, manifest, routers.borrowed(route, live))


def _parts(route: Route, manifest: Manifest) -> set[str]:
    splits, subsets = routers.read(route, manifest).splits, dig(manifest, "spec", "subsets", default=())
    return {f"the subset {dig(each, 'name')}" for each in subsets} | {
        f"the destination {name} of {split.name}" for split in splits for name in split.weights
    }


def _out_of_100(split: Split) -> Split:
    """At rest it gives stable what the other destinations leave of 100."""
    others = sum(weight for name, weight in split.weights.items() if name not in (split.stable, split.canary))
    return replace(split, weights=split.weights | {split.stable: max(0, 100 - others), split.canary: 0})
