"""All that a router in another package may import. docs/writing-a-router.md explains it."""

from cede.config.errors import RouteError
from cede.config.manifest import Manifest, ObjectKey
from cede.config.traffic import HeaderRoute, Leaves, MirrorRoute, Reading, Route, Routing, Split, Traffic
from cede.routers.generating import GeneratingRouter
from cede.routers.lanes import Lane
from cede.routers.managed import ManagingRouter
from cede.routers.protocol import Router
from cede.routers.settings import Settings, service_pair
from cede.routers.trees import nodes
from cede.routers.weighted import WeightedRouter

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
