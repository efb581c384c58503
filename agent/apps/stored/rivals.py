"""The signs of a running Argo CD, which has no Lease to show itself by."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from cede.agent.kube.clock import parse_timestamp
from cede.config.apps.application import Application
from cede.config.manifest import Manifest, ObjectKey, dig
from cede.config.names import CONTROLLER_MANAGER

CONTROLLER_LABEL = "app.kubernetes.io/name=argocd-application-controller"

_KINDS = ("Application", "StatefulSet", "Deployment")
_QUIET = 600.0  # Argo CD notes a comparison on each app every three minutes, unless told otherwise.


@dataclass(frozen=True)
class Rivals:
    controller: str = ""  # Argo CD's, while it has pods or is meant to.
    stored: frozenset[str] = frozenset()
    written: dict[str, str] = field(default_factory=dict)  # By app: who has lately written its status.
    until: float = field(default=math.inf, compare=False)  # When the first of those is too old to count.

    def reason(self, app: Application) -> str:
        """Why cede leaves the app alone, if it does."""
        if self.controller and (app.name in self.stored or app.confinement.from_cluster):
            return f"Argo CD is running ({self.controller}), so cede leaves this app alone. Scale that to 0"
        if manager := self.written.get(app.name):
            waiting = f"cede leaves it alone until {_QUIET / 60:g} minutes after the last such write"
            return f"Argo CD is running: {manager} writes this app's status, so {waiting}"
        return ""


def find_rivals(objects: Iterable[Manifest], now: float) -> Rivals:
    found = {ObjectKey.of(each): each for each in objects if each["kind"] in _KINDS}
    apps = {key.name: each for key, each in found.items() if key.kind == "Application"}
    controllers = {key: each for key, each in found.items() if key.kind != "Application"}
    for key, each in controllers.items():
        if dig(each, "spec", "replicas") or dig(each, "status", "replicas"):
            return Rivals(str(key), frozenset(apps))
    if controllers:  # It has been stopped, so there is no need to wait.
        return Rivals()
    writes = {name: max(_writes(each), default=(0.0, "")) for name, each in apps.items()}
    recent = {name: write for name, write in writes.items() if write[0] + _QUIET > now}
    until = min((time + _QUIET for time, _ in recent.values()), default=math.inf)
    return Rivals(written={name: manager for name, (_, manager) in recent.items()}, until=until)


def _writes(application: Manifest) -> Iterable[tuple[float, str]]:
    for entry in dig(application, "metadata", "managedFields", default=()):
        manager, fields = entry.get("manager", ""), dig(entry, "fieldsV1", "f:status", default={})
        with suppress(ValueError, TypeError):
            if "f:reconciledAt" in fields and manager != CONTROLLER_MANAGER:
                yield parse_timestamp(dig(application, "status", "reconciledAt")), manager
            elif fields and manager in ("argocd-application-controller", "argocd-controller"):
                yield parse_timestamp(entry.get("time")), manager
