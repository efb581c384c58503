"""What one namespace held after each stored version, with images in place of hashes."""

import itertools
from typing import NamedTuple

from cede.config.manifest import dig, labels
from cede.config.names import HASH_LABEL
from tests.support.promises import reading
from tests.support.rollouts import image_of

KINDS = ("Rollout", "ReplicaSet", "Service", "VirtualService", "DestinationRule", "HTTPRoute")


class Moment(NamedTuple):
    weights: tuple  # Of each route that is not a managed one.
    managed: dict  # The header and mirror routes, by name.
    sizes: dict
    pins: dict
    phase: str
    step: int | None

    @property
    def traffic(self):
        return self.weights, self.managed, self.pins


def moment_of(objects):
    def of_kind(*kinds):
        return [each for key, each in sorted(objects.items()) if each and key.kind in kinds]

    sets = [each for each in of_kind("ReplicaSet") if HASH_LABEL in labels(each) and _is_rollouts(each)]
    images = {labels(each)[HASH_LABEL]: image_of(each) for each in sets}
    rollout = next(iter(of_kind("Rollout")), None)
    managed = dig(rollout, "spec", "strategy", "canary", "trafficRouting", "managedRoutes", default=())
    names = tuple(each["name"] for each in managed)
    specs = [each["spec"] for each in of_kind("VirtualService", "HTTPRoute")]
    rules = [rule for spec in specs for rule in spec.get("http") or spec["rules"]]
    added = {rule["name"]: rule for rule in rules if rule.get("name", "").startswith(names)}
    return Moment(
        tuple(_weights(rule) for rule in rules if rule.get("name") not in added),
        added,
        {image_of(each): each["spec"]["replicas"] for each in sets if each["spec"]["replicas"]},
        {
            name: images.get(pin, pin)
            for each in of_kind("Service", "DestinationRule")
            for name, pin in reading.pins(each).items()
            if pin
        },
        dig(rollout, "status", "phase"),
        dig(rollout, "status", "currentStepIndex"),
    )


def moments(versions):
    objects = {}
    for version in versions:
        objects[version.key] = version.body
        yield version.number, moment_of(objects)


def changes(values):
    return [value for value, _ in itertools.groupby(values)]


def _is_rollouts(replica_set):
    return any(x["kind"] == "Rollout" for x in dig(replica_set, "metadata", "ownerReferences", default=()))


def _weights(rule):
    return tuple(each.get("weight", 0) for each in rule.get("route") or rule["backendRefs"])
