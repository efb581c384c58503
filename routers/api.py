"""All that a router in another package may import. docs/writing-a-router.md explains it."""

from cede.config.errors import RouteError
from cede.config.manifest import Manifest, ObjectKey
from cede.config.traffic import HeaderRoute, Leaves, MirrorRoute, Reading, Route, Routing, Split, Traffic
from cede.routers.core.generating import GeneratingRouter
from cede.routers.core.lanes import Lane
from cede.routers.core.managed import ManagingRouter
from cede.routers.core.protocol import Router
from cede.routers.core.settings import Settings, service_pair
from cede.routers.core.trees import nodes
from cede.routers.core.weighted import WeightedRouter

__all__ = [
    "GeneratingRouter",
    "HeaderRoute",
    "Lane",
    "Leaves",
    "ManagingRouter",
    "Manifest",
    "MirrorRoute",
    "ObjectKey",
    "Reading",
    "Route",
    "RouteError",
    "Router",
    "Routing",
    "Settings",
    "Split",
    "Traffic",
    "WeightedRouter",
    "nodes",
    "service_pair",
]
