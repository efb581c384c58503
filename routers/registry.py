"""Finds a router by the key that Rollouts use for it."""

from functools import cache

from cede.config.errors import UnsupportedError
from cede.routers.core.pins import SERVICE, SUBSETS, ServicePins, SubsetPins
from cede.routers.core.protocol import Overlay, Router
from cede.routers.gateway.router import GatewayApi
from cede.routers.gateway.routes import KEY as GATEWAY
from cede.routers.istio.router import Istio
from cede.routers.istio.routes import KEY as ISTIO
from cede.routers.nginx import KEY as NGINX
from cede.routers.nginx import Nginx
from cede.routers.openshift import KEY as OPENSHIFT
from cede.routers.openshift import OpenShift
from cede.routers.smi import KEY as SMI
from cede.routers.smi import Smi
from cede.routers.traefik import KEY as TRAEFIK
from cede.routers.traefik import Traefik

ENTRY_POINT_GROUP = "cede.routers"

BUILT_IN: dict[str, Router] = {
    ISTIO: Istio(),
    GATEWAY: GatewayApi(),
    OPENSHIFT: OpenShift(),
    SMI: Smi(),
    TRAEFIK: Traefik(),
    NGINX: Nginx(),
}
_PINS: dict[str, Overlay] = {SERVICE: ServicePins(), SUBSETS: SubsetPins()}


def router_named(key: str, where: object) -> Router:
    router = BUILT_IN.get(key) or _installed(key)
    if router is None:
        raise UnsupportedError(
            f"the router {key!r} is not supported",
            where=where,
            hint=f"Use one of {', '.join(BUILT_IN)}, or install a package that provides it.",
        )
    return router


def overlay_named(key: str, where: object) -> Overlay:
    return _PINS.get(key) or router_named(key, where)


@cache
def _installed(key: str) -> Router | None:
    from importlib.metadata import entry_points  # Slow to import, and seldom needed.

    for entry in entry_points(group=ENTRY_POINT_GROUP, name=key):
        try:
            router: Router = entry.load()()
        except Exception as error:
            raise UnsupportedError(
                f"the router {key!r} could not be loaded from {entry.value}: {error}",
                hint="Repair or reinstall the package that provides it.",
            ) from error
        return router
    return None
