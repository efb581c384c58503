"""Rollouts and their routes for tests, and a harness that steps the real driver with a fake clock.

harness.apply(*host_level(weight(20), pause()))     # As manager `cede`, so the objects are "ours".
harness.finish()                                    # The first deploy.
harness.release("app:2")
harness.until_paused()
assert harness.weights() == [80, 20]
"""

import math

from cede.agent.loans.lender import Lender
from cede.agent.rollout import control
from cede.agent.rollout.driver import Driver
from cede.agent.rollout.view import describe
from cede.agent.store.records import RecordStore
from cede.config.manifest import ObjectKey, clone, dig
from cede.config.names import HASH_LABEL, ROLLOUT_KIND, SYNC_MANAGER
from tests.support.waiting import wait_for
from tests.support.workloads import pod_template

NAME = "web"
ISTIO = "networking.istio.io"
GROUPS = {"Rollout": "argoproj.io", "VirtualService": ISTIO, "DestinationRule": ISTIO}
GROUPS |= {"Deployment": "apps", "ReplicaSet": "apps", "HTTPRoute": "gateway.networking.k8s.io"}


def weight(percent):
    return {"setWeight": percent}


def pause(duration=None):
    return {"pause": {} if duration is None else {"duration": duration}}


def manifest(api_version, kind, name, spec):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def rollout(*steps, name=NAME, image="app:1", replicas=2, spec=None, blue_green=None, **canary):
    """Keyword arguments go into `strategy.canary`, and `spec` into the top level."""
    strategy = {"blueGreen": blue_green} if blue_green else {"canary": {"steps": list(steps), **canary}}
    body = {
        "replicas": replicas,
        "selector": {"matchLabels": {"app": name}},
        "template": pod_template({"app": name}, image),
        "strategy": strategy,
    }
    return manifest("argoproj.io/v1alpha1", "Rollout", name, body | (spec or {}))


def deployment(name=NAME, replicas=2, image="app:1"):
    template = pod_template({"app": name}, image)
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}
    return manifest("apps/v1", "Deployment", name, spec)


def service(name, app=NAME):
    return manifest(
        "v1", "Service", name, {"selector": {"app": app}, "ports": [{"name": "http", "port": 80}]}
    )


def destination(host, share, subset=None):
    return {"destination": {"host": host, **({"subset": subset} if subset else {})}, "weight": share}


def virtual_service(*destinations, name=NAME, route="primary", prefix="/"):
    http = {"match": [{"uri": {"prefix": prefix}}], "route": list(destinations)}
    spec = {"hosts": [name], "http": [{"name": route, **http} if route else http]}
    return manifest(f"{ISTIO}/v1", "VirtualService", name, spec)


def destination_rule(name=NAME):
    subsets = [{"name": subset, "labels": {"app": name}} for subset in ("stable", "canary")]
    return manifest(f"{ISTIO}/v1", "DestinationRule", name, {"host": name, "subsets": subsets})


def host_level(*steps, name=NAME, managed=(), **options):
    """A Rollout, its VirtualService, and its stable and canary Services."""
    stable, canary = f"{name}-stable", f"{name}-canary"
    routing = {"istio": {"virtualService": {"name": name, "routes": ["primary"]}}} | _managed(managed)
    return [
        rollout(
            *steps, name=name, stableService=stable, canaryService=canary, trafficRouting=routing, **options
        ),
        virtual_service(destination(stable, 100), destination(canary, 0), name=name),
        service(stable, name),
        service(canary, name),
    ]


def subset_level(*steps, name=NAME, route="primary", managed=(), **options):
    """A Rollout, its VirtualService, its DestinationRule, and the one Service."""
    istio = {
        "virtualService": {"name": name, **({"routes": [route]} if route else {})},
        "destinationRule": {"name": name, "stableSubsetName": "stable", "canarySubsetName": "canary"},
    }
    destinations = destination(name, 100, "stable"), destination(name, 0, "canary")
    return [
        rollout(*steps, name=name, trafficRouting={"istio": istio} | _managed(managed), **options),
        virtual_service(*destinations, name=name, route=route),
        destination_rule(name),
        service(name, name),
    ]


def _managed(names):
    return {"managedRoutes": [{"name": name} for name in names]} if names else {}


def with_image(workload, image):
    changed = clone(workload)
    changed["spec"]["template"]["spec"]["containers"][0]["image"] = image
    return changed


def image_of(holder):
    """Of a ReplicaSet or a Pod."""
    return dig(holder, "spec", "template", default=holder)["spec"]["containers"][0]["image"]


class Harness:
    """`admin` plays the user and the sync; `client` is cede's own. `promises` is told what is applied."""

    def __init__(self, admin, client, namespace, state_namespace, clock, promises=None, name=NAME):
        self.admin, self.client, self.namespace, self.clock = admin, client, namespace, clock
        self.promises = promises
        self.key = ObjectKey(*ROLLOUT_KIND, namespace, name)
        self.applied = {}
        self._state_namespace = state_namespace
        self.restart()

    def restart(self, client=None):
        """A new process, which remembers nothing."""
        client = client or self.client
        self.lender = Lender(client, RecordStore(client, self._state_namespace), self.clock)
        self.driver = Driver(client, self.lender, clock=self.clock)

    def apply(self, *manifests, manager=SYNC_MANAGER):
        """As written: applying a route again in mid-canary drops its overlay, which a sync would keep."""
        placed = [
            each | {"metadata": {**each["metadata"], "namespace": self.namespace}} for each in manifests
        ]
        if self.promises and manager == SYNC_MANAGER:
            self.promises.declare(*placed)
        for each in placed:
            self.admin.apply(each, manager)
            self.applied[ObjectKey.of(each)] = each, manager

    def edit(self, change):
        """Apply the Rollout again after `change(spec)`."""
        edited, manager = clone(self.applied[self.key])
        change(edited["spec"])
        self.apply(edited, manager=manager)

    def release(self, image):
        self.edit(lambda spec: spec["template"]["spec"]["containers"][0].update(image=image))

    def scale(self, replicas):
        """As an autoscaler does."""
        self.admin.patch(self.key, {"spec": {"replicas": replicas}}, "autoscaler", subresource="scale")

    def promote(self, *, full=False):
        control.promote(self.admin, self.key, full=full)

    def abort(self):
        control.abort(self.admin, self.key)

    def reconcile(self):
        """Until the driver no longer asks to be called again at once. The clock stands still."""
        return wait_for(lambda: (each := self.driver.reconcile(self.key)).wake_in != 0 and each, "a rest")

    def until(self, condition, *, skip=60):
        """Reconcile until `condition(outcome)`, jumping the clock over timers of up to `skip` seconds."""
        outcomes = []

        def attempt():
            for _ in range(50):
                outcomes.append(outcome := self.reconcile())
                if condition(outcome):
                    return outcome
                if (outcome.wake_in or math.inf) > skip or self._pods_are_coming():
                    break
                self.clock.advance(outcome.wake_in)
            return None

        try:
            return wait_for(attempt, "the rollout")
        except AssertionError as error:
            raise AssertionError(f"{error}; it stands at {outcomes[-1:]}") from None

    def until_paused(self):
        return self.until(lambda outcome: outcome.waiting_for_user)

    def until_waiting_for(self, words):
        """Until it says so and has no short timer left, so that it would stay this way."""
        return self.until(lambda outcome: words in outcome.message and (outcome.wake_in or math.inf) > 60)

    def finish(self):
        return self.until(lambda outcome: outcome.at_rest)

    def key_of(self, kind, name=None):
        return ObjectKey(GROUPS.get(kind, ""), kind, self.namespace, name or self.key.name)

    def get(self, kind="Rollout", name=None):
        return self.admin.get(self.key_of(kind, name))

    def view(self):
        return describe(self.client, self.lender, self.get(), mode="drive", clock=self.clock)

    def list(self, kind):
        return self.admin.list(GROUPS.get(kind, ""), kind, self.namespace).items

    def status(self):
        return self.get().get("status", {})

    def weights(self, name=None):
        """Of the VirtualService's last route."""
        return [
            each.get("weight", 0) for each in self.get("VirtualService", name)["spec"]["http"][-1]["route"]
        ]

    def replica_sets(self):
        """By image."""
        return {
            image_of(each): each
            for each in self.list("ReplicaSet")
            if HASH_LABEL in each["metadata"]["labels"]
        }

    def sizes(self):
        """The replicas of each revision that has any, by image."""
        sizes = {image: each["spec"]["replicas"] for image, each in self.replica_sets().items()}
        return {image: size for image, size in sizes.items() if size}

    def pinned(self, name):
        """The image that a Service, or a subset of the DestinationRule, selects. None if it is not pinned."""
        if name in ("stable", "canary"):
            subsets = self.get("DestinationRule")["spec"]["subsets"]
            selector = next(subset["labels"] for subset in subsets if subset["name"] == name)
        else:
            selector = self.get("Service", name)["spec"]["selector"]
        images = {
            each["metadata"]["labels"][HASH_LABEL]: image for image, each in self.replica_sets().items()
        }
        return images[selector[HASH_LABEL]] if HASH_LABEL in selector else None

    def events(self):
        return [each for each in self.list("Event") if each["involvedObject"]["kind"] == "Rollout"]

    def _pods_are_coming(self):
        """The ReplicaSet controller lives in real time, which the fake clock must not outrun."""
        return any(
            dig(each, "status", "replicas", default=0) != each["spec"]["replicas"]
            for each in self.list("ReplicaSet")
        )
