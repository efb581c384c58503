"""All that routers have in common which steer through an object of the rollout's own."""

from cede.config.manifest import Manifest
from cede.config.traffic import Leaves, Route, Traffic
from cede.routers.core.protocol import Router
from cede.routers.core.weights import LONE_TOTAL, canary_part


class GeneratingRouter(Router):
    """`overlay` turns the source into the generated object. Nothing is borrowed, as nobody else has it."""

    def borrowed(self, route: Route, manifest: Manifest) -> Leaves:
        return {}

    def restore(self, route: Route, manifest: Manifest, leaves: Leaves) -> Manifest:
        return manifest

    def check(self, route: Route, manifest: Manifest) -> list[str]:
        self.overlay(route, manifest, Traffic())
        return []


def weights_of(route: Route, traffic: Traffic) -> tuple[int, int]:
    """Stable and canary. Their total comes from the option `scale`, so that it is the same at rest."""
    total = max(route.options["scale"], LONE_TOTAL)
    canary = canary_part(total, traffic)
    return total - canary, canary
