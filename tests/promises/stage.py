"""Writes what cede would write during a canary, or a faulty variant of it."""

import json

from cede.config.manifest import ObjectKey, dig, uid
from cede.config.names import FINALIZER, HASH_LABEL, LOANS_ANNOTATION
from tests.support.waiting import wait_for
from tests.support.workloads import pod_template, replica_set


class Stage:
    def __init__(self, cluster, namespace, repo):
        self.cluster, self.namespace, self.repo = cluster, namespace, repo
        strategy = {"canary": {"stableService": "stable", "canaryService": "canary"}}
        spec = {"selector": {"matchLabels": {"app": "web"}}, "template": pod_template({"app": "web"})}
        rollout = self.object("argoproj.io/v1alpha1", "Rollout", "web", spec | {"strategy": strategy})
        rollout["metadata"]["finalizers"] = [FINALIZER]
        self.rollout = cluster.create(rollout)
        repo.commit({"services.yaml": [self.service("stable"), self.service("canary")]})
        self.commit(timeout="1s")
        self.pin("stable", "old")
        self.pin("canary", "old")
        self.route()

    def object(self, api_version, kind, name, spec):
        metadata = {"name": name, "namespace": self.namespace}
        return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}

    def service(self, name, selector=None, port=80):
        spec = {"selector": {"app": "web", **(selector or {})}, "ports": [{"port": port}]}
        return self.object("v1", "Service", name, spec)

    def virtual_service(self, weights=(100, 0), timeout="1s", header=False):
        hosts = zip(("stable", "canary", "legacy"), weights, strict=False)
        route = [{"destination": {"host": host}, "weight": weight} for host, weight in hosts]
        http = [{"name": "primary", "timeout": timeout, "route": route}]
        if header:
            http.insert(0, {"name": "testers", "route": [{"destination": {"host": "canary"}}]})
        return self.object(
            "networking.istio.io/v1", "VirtualService", "web", {"hosts": ["web"], "http": http}
        )

    def commit(self, **route):
        self.repo.commit({"route.yaml": self.virtual_service(**route)})

    def lend(self, manifest, percent, header=False, role="split"):
        route = {"role": role, "stable": "stable", "canary": "canary", "managed": ["testers"]}
        traffic = {"weight": percent, "headerRoutes": [{"name": "testers"}] if header else []}
        loans = {uid(self.rollout): {"rollout": "web", "route": route, "traffic": traffic}}
        notes = manifest["metadata"].setdefault("annotations", {})
        notes[LOANS_ANNOTATION] = json.dumps({"version": 1, "loans": loans})
        return manifest

    def route(self, weights=(100, 0), loan=None, manager="cede", **options):
        manifest = self.virtual_service(weights, **options)
        if loan is not None:
            self.lend(manifest, loan, options.get("header", False))
        self.cluster.apply(manifest, manager)

    def pin(self, name, revision, **options):
        self.cluster.apply(self.service(name, revision and {HASH_LABEL: revision}, **options), "cede")

    def scale(self, revision, replicas, available=None):
        manifest = replica_set(
            self.namespace, revision, {"app": "web", HASH_LABEL: revision}, replicas, revision
        )
        owner = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout", "name": "web"}
        manifest["metadata"]["ownerReferences"] = [owner | {"uid": uid(self.rollout)}]
        self.cluster.apply(manifest, "cede-controller")
        self.wait_available(revision, replicas if available is None else available)

    def wait_available(self, revision, count):
        key = ObjectKey("apps", "ReplicaSet", self.namespace, revision)
        wait_for(lambda: dig(self.cluster.get(key), "status", "availableReplicas", default=0) == count)

    def start_canary(self):
        self.scale("old", 1)
        self.scale("new", 1)
        self.pin("canary", "new")
        self.route((80, 20), loan=20)

    def report(self, **status):
        key = ObjectKey.of(self.rollout)
        status["observedGeneration"] = str(self.cluster.get(key)["metadata"]["generation"])
        self.cluster.patch(key, {"status": status}, subresource="status")

    def delete_rollout(self):
        self.cluster.delete(ObjectKey.of(self.rollout))
        self.cluster.patch(ObjectKey.of(self.rollout), {"metadata": {"finalizers": None}})
