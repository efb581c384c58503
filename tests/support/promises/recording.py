"""Every stored version, in the order of storage. One etcd holds all kinds, so their versions compare."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from cede.agent.kube.errors import Gone
from cede.config.errors import ClusterError
from cede.config.manifest import ObjectKey

KINDS = {
    "Service": "",
    "ReplicaSet": "apps",
    "Rollout": "argoproj.io",
    "VirtualService": "networking.istio.io",
    "DestinationRule": "networking.istio.io",
    "HTTPRoute": "gateway.networking.k8s.io",
    "GRPCRoute": "gateway.networking.k8s.io",
    "TCPRoute": "gateway.networking.k8s.io",
    "TLSRoute": "gateway.networking.k8s.io",
    "Route": "route.openshift.io",
    "TrafficSplit": "split.smi-spec.io",
    "TraefikService": "traefik.io",
    "Ingress": "networking.k8s.io",
}
_WATCH_SECONDS = 10  # A watch cannot be interrupted, so this is how long its thread outlives the test.


@dataclass(frozen=True)
class Version:
    number: int
    key: ObjectKey
    body: dict | None  # None once deleted.
    listed: bool = False  # Found by a list, so what led up to it is unknown.


def number_of(manifest):
    return int(manifest["metadata"]["resourceVersion"])


class Stream:
    """The versions of one kind in one namespace."""

    def __init__(self, cluster, kind, namespace):
        self._cluster, self._what = cluster, (KINDS[kind], kind, namespace)
        self._changed = threading.Condition()
        self._present = {}
        self._since = ""
        self.versions = []
        self.stopped = False

    def catch_up(self):
        """Wait until the watch has delivered what a fresh list shows. Returns the list's version."""
        listing = self._cluster.list(*self._what)
        if not listing.resource_version:  # Its CRD is not installed, so far.
            return None
        if not self._since:
            self._adopt(listing)
            threading.Thread(target=self._follow, daemon=True).start()
        now, listed = int(listing.resource_version), {ObjectKey.of(x): number_of(x) for x in listing}

        def level():
            return int(self._since) >= max(listed.values(), default=0) and all(
                key in listed or number > now for key, number in self._present.items()
            )

        with self._changed:
            assert self._changed.wait_for(level, 60), f"the watch of {self._what} fell behind"
        return now

    def _adopt(self, listing):
        with self._changed:
            for key in self._present.keys() - {ObjectKey.of(x) for x in listing}:
                self._add(Version(int(listing.resource_version), key, None, listed=True))
            for found in listing:
                if self._present.get(ObjectKey.of(found)) != number_of(found):
                    self._add(Version(number_of(found), ObjectKey.of(found), found, listed=True))
            self._since = listing.resource_version
            self._changed.notify_all()

    def _add(self, version):
        self.versions.append(version)
        if version.body is None:
            self._present.pop(version.key, None)
        else:
            self._present[version.key] = version.number

    def _follow(self):
        lost = False
        while not self.stopped:
            try:
                if lost:  # The API server restarted and forgot its history.
                    self._adopt(self._cluster.list(*self._what))
                    lost = False
                for event in self._cluster.watch(*self._what, since=self._since, timeout=_WATCH_SECONDS):
                    self._receive(*event)
            except Gone:
                lost = True
            except ClusterError:
                with self._changed:
                    self._changed.wait(0.1)

    def _receive(self, change, body):
        with self._changed:
            if change != "BOOKMARK":
                self._add(Version(number_of(body), ObjectKey.of(body), None if change == "DELETED" else body))
            self._since = str(number_of(body))
            self._changed.notify_all()


class Recording:
    def __init__(self, cluster):
        self._cluster = cluster
        self._streams = []

    def watch(self, namespace):
        self._streams += [Stream(self._cluster, kind, namespace) for kind in KINDS]
        self.versions()

    def now(self):
        return int(self._cluster.list("", "Namespace", limit=1).resource_version)

    def versions(self):
        """All up to one moment after the call began. Later ones wait, since other kinds may lag."""
        with ThreadPoolExecutor(4) as pool:
            moment = min(filter(None, pool.map(Stream.catch_up, self._streams)))
        found = [version for stream in self._streams for version in list(stream.versions)]
        return sorted((x for x in found if x.number <= moment), key=lambda x: x.number)

    def stop(self):
        for stream in self._streams:
            stream.stopped = True
