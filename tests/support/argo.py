"""Stand-ins for Argo Rollouts and Argo CD. They make the writes that those make, when a test says so.

    argo = Argo(cluster, namespace)
    argo.first_deploy()                     # For the Rollout that is in the cluster.
    argo.begin(); argo.set_weight(20); argo.pause()
    argo.promote()                          # Or argo.abort().

Like the real controller it writes whole objects, as `rollouts-controller`, and Istio's through `v1alpha3`.
It does what v1.9.1 was seen to do in tests/peers/argo, but for its hashes, as another version might.
It shares no logic with cede's engine or routers.
"""

import json
import time
import zlib
from contextlib import contextmanager

from cede.agent.kube.clock import timestamp
from cede.agent.kube.errors import Conflict
from cede.config.manifest import ObjectKey, clone, dig, labels
from cede.config.names import HASH_LABEL, PINNED_BY_ANNOTATION
from tests.support.rollouts import GROUPS
from tests.support.waiting import wait_for

MANAGER = "rollouts-controller"
ARGO_CD = "argocd-controller"
INSTANCE_LABEL = "argo-rollouts.argoproj.io/controller-instance-id"
IN_PROGRESS_LABEL = "rollouts.argoproj.io/gatewayapi-canary"
_REVISION = "rollout.argoproj.io/revision"
_GATEWAY_PLUGIN = "argoproj-labs/gatewayAPI"


class Argo:
    def __init__(self, cluster, namespace, name="web"):
        self.cluster, self.namespace, self.name = cluster, namespace, name

    @property
    def rollout(self):
        return self.cluster.get(self._key("Rollout", self.name))

    @property
    def watches_it(self):
        return INSTANCE_LABEL not in labels(self.rollout)

    def first_deploy(self):
        """Also what it does on finding a Rollout that has been given back to it at rest."""
        revision = self._run_template()
        self._pin(revision, revision)
        self._rest(revision)

    def begin(self):
        revision = self._run_template()
        self._status(currentPodHash=revision, currentStepIndex=0, phase="Progressing", abort=None)
        self._pin(self.rollout["status"]["stableRS"], revision)

    def set_weight(self, percent):
        """The route comes first, and the status after it."""
        kind, name, manager, version = self._route()
        rule = dig(self._canary, "trafficRouting", "istio", "destinationRule", default={})
        additional = rule.get("additionalSubsetNames", ())

        def change(route):
            for rule in route["spec"].get("http") or route["spec"]["rules"]:
                backends = rule.get("route") or rule.get("backendRefs") or []
                # On Istio the percentage is of the whole route. The plugin pays others no heed.
                others = sum(x["weight"] for x in backends if dig(x, "destination", "subset") in additional)
                for backend in backends if len(backends) > 1 else ():
                    if side := self._side(backend):
                        backend["weight"] = percent if side == "canary" else max(0, 100 - percent - others)
            if kind == "HTTPRoute":
                marks = {name: value for name, value in labels(route).items() if name != IN_PROGRESS_LABEL}
                route["metadata"]["labels"] = marks | ({IN_PROGRESS_LABEL: "in-progress"} if percent else {})
                if not route["metadata"]["labels"]:
                    del route["metadata"]["labels"]

        self._update(kind, name, change, manager, version)
        self._status(canary={"weights": {"canary": {"weight": percent}, "stable": {"weight": 100 - percent}}})

    def set_header_route(self, name, header="x-canary"):
        def change(route):
            rules = route["spec"]["http"]
            [canary, *_] = (x for rule in rules for x in rule["route"] if self._side(x) == "canary")
            match = [{"headers": {header: {"exact": "yes"}}}]
            rules.insert(0, {"name": name, "match": match, "route": [canary | {"weight": 100}]})

        self._update("VirtualService", self._route()[1], change, version="v1alpha3")

    def run_experiment(self, percent):
        """A weighted one, as far as its routes show it: the status does not list its weight yet."""
        experiment = f"{self.name}-{self.rollout['status']['currentPodHash']}-2-1"
        service, (kind, name, manager, version) = f"{experiment}-baseline", self._route()
        self._status(canary=self.rollout["status"]["canary"] | {"currentExperiment": experiment})
        if rule := dig(self._canary, "trafficRouting", "istio", "destinationRule", "name"):
            subset = {"name": service, "labels": {HASH_LABEL: "baseline"}}
            self._update("DestinationRule", rule, lambda x: x["spec"]["subsets"].append(subset))

        def change(route):
            if kind == "HTTPRoute":
                backends, added = route["spec"]["rules"][0]["backendRefs"], {"name": service, "port": 80}
            else:
                backends, added = route["spec"]["http"][-1]["route"], {"destination": {"host": service}}
            backends[0]["weight"] -= percent
            backends.append(added | {"weight": percent})

        self._update(kind, name, change, manager, version)

    def pause(self, step=1):
        reason = "CanaryPauseStep" if self._canary else "BlueGreenPause"
        conditions = [{"reason": reason, "startTime": timestamp(time.time())}]
        self._status(currentStepIndex=step, pauseConditions=conditions, controllerPause=True, phase="Paused")

    def analyse(self, phase, step=1):
        """A step's analysis, or the one before a blue-green promotion, which runs during the pause."""
        run = {"name": f"{self.name}-analysis", "status": phase}
        if self._canary:
            shown = self.rollout["status"]["canary"] | {"currentStepAnalysisRunStatus": run}
            self._status(currentStepIndex=step, canary=shown)
        else:
            self.pause()
            self._status(
                blueGreen=self.rollout["status"]["blueGreen"] | {"prePromotionAnalysisRunStatus": run}
            )
        if phase == "Inconclusive":
            pause = {"reason": "InconclusiveAnalysisRun", "startTime": timestamp(time.time())}
            conditions = [*self.rollout["status"].get("pauseConditions", ()), pause]
            self._status(pauseConditions=conditions, controllerPause=True, phase="Paused")

    def promote(self):
        old, new = (self.rollout["status"][field] for field in ("stableRS", "currentPodHash"))
        self.set_weight(100)
        self._status(stableRS=new, pauseConditions=None, controllerPause=None, phase="Progressing")
        self._pin(new, new)
        self._take_traffic_back()
        self._scale(old, 0)
        self._rest(new)

    def abort(self):
        stable, failed = (self.rollout["status"][field] for field in ("stableRS", "currentPodHash"))
        cleared = {"pauseConditions": None, "controllerPause": None, "currentStepIndex": 0}
        self._status(abort=True, abortedAt=timestamp(time.time()), phase="Degraded", **cleared)
        self._take_traffic_back()
        self._pin(stable, stable)
        self._scale(failed, 0)

    @contextmanager
    def holding_its_lease(self, renewed=None):
        """Every Rollout in the cluster sees the Lease, so it must not outlive the test."""
        renewal = timestamp(renewed or time.time()).replace("Z", ".000000Z")
        lease = {
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": "argo-rollouts-controller-lock", "namespace": self.namespace},
            "spec": {"holderIdentity": "argo-0", "renewTime": renewal, "leaseDurationSeconds": 600},
        }
        self.cluster.create(lease, MANAGER)
        try:
            yield
        finally:
            self.cluster.delete(ObjectKey.of(lease))

    @property
    def _canary(self):
        return dig(self.rollout, "spec", "strategy", "canary", default={})

    def _route(self):
        routing = self._canary["trafficRouting"]
        if plugin := dig(routing, "plugins", _GATEWAY_PLUGIN):
            return "HTTPRoute", plugin["httpRoute"], "gatewayAPI", "v1"
        return "VirtualService", routing["istio"]["virtualService"]["name"], MANAGER, "v1alpha3"

    def _side(self, backend):
        name = dig(backend, "destination", "subset") or dig(backend, "destination", "host") or backend["name"]
        name = name.partition(".")[0]
        return next((side for side in ("stable", "canary") if name in (side, f"{self.name}-{side}")), None)

    def _take_traffic_back(self):
        if managed := [each["name"] for each in self._canary["trafficRouting"].get("managedRoutes", ())]:

            def change(route):
                route["spec"]["http"] = [x for x in route["spec"]["http"] if x.get("name") not in managed]

            self._update("VirtualService", self._route()[1], change, version="v1alpha3")
        self.set_weight(0)

    def _rest(self, revision):
        steps = len(self._canary.get("steps", ()))
        self._status(stableRS=revision, currentPodHash=revision, currentStepIndex=steps, phase="Healthy")

    def _pin(self, stable, canary):
        pins = {"stable": stable, "canary": canary}

        def claim(manifest):
            manifest["metadata"].setdefault("annotations", {})[PINNED_BY_ANNOTATION] = self.name

        def pin_subsets(rule):
            claim(rule)
            rule["spec"]["subsets"] = [each for each in rule["spec"]["subsets"] if each["name"] in pins]
            for subset in rule["spec"]["subsets"]:
                subset["labels"][HASH_LABEL] = pins[subset["name"]]

        if rule := dig(self._canary, "trafficRouting", "istio", "destinationRule", "name"):
            self._update("DestinationRule", rule, pin_subsets, version="v1alpha3")
            return
        services = {side: self._canary.get(f"{side}Service") for side in pins}
        if blue_green := dig(self.rollout, "spec", "strategy", "blueGreen"):
            services = {"stable": blue_green["activeService"], "canary": blue_green["previewService"]}
            self._status(blueGreen={"activeSelector": stable, "previewSelector": canary})
        for side, revision in pins.items():

            def pin_service(service, revision=revision):
                claim(service)
                service["spec"]["selector"][HASH_LABEL] = revision

            self._update("Service", services[side], pin_service)

    def _run_template(self):
        """Finds the ReplicaSet by its containers, or makes one, and waits for its pods."""
        rollout = self.rollout
        spec, sets = rollout["spec"], self._replica_sets()
        known = [
            name for name, each in sets.items() if _runs(each["spec"]["template"]) == _runs(spec["template"])
        ]
        revision = known[0] if known else _hash(spec["template"])
        if not known:
            pod_labels = labels(spec["template"]) | {HASH_LABEL: revision}
            owner = {"name": self.name, "uid": rollout["metadata"]["uid"], "controller": True}
            metadata = {
                "name": f"{self.name}-{revision}",
                "namespace": self.namespace,
                "labels": pod_labels,
                "annotations": {_REVISION: str(len(sets) + 1)},
                "ownerReferences": [owner | {"apiVersion": rollout["apiVersion"], "kind": "Rollout"}],
            }
            template = spec["template"] | {"metadata": {"labels": pod_labels}}
            body = {"replicas": 0, "selector": {"matchLabels": pod_labels}, "template": template}
            self.cluster.create(
                {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": metadata, "spec": body}, MANAGER
            )
        self._scale(revision, spec["replicas"])
        return revision

    def _replica_sets(self):
        listed = self.cluster.list("apps", "ReplicaSet", self.namespace, labels=f"app={self.name}")
        return {labels(each)[HASH_LABEL]: each for each in listed}

    def _scale(self, revision, replicas):
        def reached():
            status = self._replica_sets()[revision].get("status", {})
            return status.get("availableReplicas", 0) == status.get("replicas", 0) == replicas

        self._update("ReplicaSet", f"{self.name}-{revision}", lambda x: x["spec"].update(replicas=replicas))
        wait_for(reached, f"{replicas} pods of {revision}")

    def _status(self, **fields):
        def change(rollout):
            seen = {
                "observedGeneration": str(rollout["metadata"]["generation"]),
                "currentStepHash": _hash(dig(rollout, "spec", "strategy", "canary", "steps")),
            }
            status = rollout.get("status", {}) | seen | fields
            if "blueGreen" in rollout["spec"]["strategy"]:
                status |= {"currentStepHash": None, "currentStepIndex": None}
            rollout["status"] = {name: value for name, value in status.items() if value is not None}

        self._update("Rollout", self.name, change, subresource="status")

    def _update(self, kind, name, change, manager=MANAGER, version=None, subresource=""):
        assert self.watches_it, "Argo Rollouts does not see a Rollout with another instance's label"
        for _ in range(50):
            live = self.cluster.get(self._key(kind, name), version)
            change(changed := clone(live))
            try:
                return changed == live or self.cluster.update(changed, manager, subresource=subresource)
            except Conflict:
                continue
        raise AssertionError(f"{kind} {name} kept changing")

    def _key(self, kind, name):
        return ObjectKey(GROUPS.get(kind, ""), kind, self.namespace, name)


def sync_as_argo_cd(cluster, namespace, *manifests, app="shop", server_side=False):
    """Creates or patches the objects, with the tracking annotation, by client-side apply unless told."""
    for manifest in manifests:
        key = ObjectKey.of(manifest)._replace(namespace=namespace)
        marks = {"argocd.argoproj.io/tracking-id": f"{app}:{key.group}/{key.kind}:{namespace}/{key.name}"}
        placed = manifest | {
            "metadata": manifest["metadata"] | {"namespace": namespace, "annotations": marks}
        }
        if server_side:
            cluster.apply(placed, ARGO_CD)
            continue
        marks["kubectl.kubernetes.io/last-applied-configuration"] = json.dumps(placed)
        if cluster.get(key):
            cluster.patch(key, placed, ARGO_CD)
        else:
            cluster.create(placed, ARGO_CD)


def _runs(template):
    return [(each["image"], each.get("env")) for each in template["spec"]["containers"]]


def _hash(tree):
    """Unlike any hash of cede's."""
    return str(zlib.crc32(json.dumps(tree).encode())).translate(str.maketrans("0123456789", "456789bcdf"))
