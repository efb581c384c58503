"""Reads Argo CD's namespace: once for a command, and through watches for the agent."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from cede.agent.apps.stored.rivals import CONTROLLER_LABEL, Rivals, find_rivals
from cede.agent.kube.client import Cluster
from cede.agent.kube.errors import Forbidden
from cede.agent.kube.informer import Informer, Scope
from cede.config.argocd.installation import is_setting
from cede.config.errors import ClusterError
from cede.config.manifest import Document, Manifest, ObjectKey, Origin, annotations, digest
from cede.config.secrets import LAST_APPLIED_ANNOTATION

APPLICATION = ("argoproj.io", "Application")
# In the order of loading. Without those that are needed, an app would lose its rules or its bounds.
_NEEDED = (("", "ConfigMap"), ("argoproj.io", "AppProject"), ("argoproj.io", "ApplicationSet"), APPLICATION)
_KINDS = (("", "Secret"), *_NEEDED, ("apps", "StatefulSet"), ("apps", "Deployment"))
_KEPT_METADATA = ("name", "namespace", "labels", "finalizers", "ownerReferences", "deletionTimestamp")


@dataclass(frozen=True)
class Stored:
    objects: tuple[Manifest, ...]
    warnings: tuple[str, ...] = ()

    def documents(self) -> list[Document]:
        """As someone would write them in a file."""
        found = [each for each in map(_document, self.objects) if each]
        return sorted(found, key=lambda x: (_KINDS.index(ObjectKey.of(x.manifest).group_kind), x.origin.file))


def read_stored(cluster: Cluster, namespace: str) -> Stored:
    objects, warnings = list[Manifest](), []
    for scope in _scopes(cluster, namespace):
        try:
            objects += cluster.list(scope.resource.group, scope.resource.kind, namespace, labels=scope.label)
        except Forbidden:
            warnings.append(_unreadable(scope))
    return Stored(tuple(objects), tuple(warnings))


class StoredWatch:
    """While a watch is broken, what it last saw stands."""

    def __init__(self, cluster: Cluster, namespace: str) -> None:
        self.cluster, self.namespace = cluster, namespace
        self.version = 0  # Grows with each change to a document, which a new status is not.
        self.changes = 0  # Grows with every change to an Application or to Argo CD's controller.
        self.on_application: Callable[[str], None] = lambda name: None
        self._digests: dict[ObjectKey, str] = {}
        self._lock = threading.Lock()
        with self._lock:
            scopes = _scopes(cluster, namespace)
            self._informers = {x.resource.kind: Informer(cluster, x, self._changed) for x in scopes}
            for each in self._informers.values():
                if not (each.ready() or each.refused):
                    raise ClusterError(f"cannot list {each.scope}", where=cluster.context.server)
            self._warnings = tuple(_unreadable(x.scope) for x in self._informers.values() if x.refused)
            self._digests = {ObjectKey.of(x.manifest): digest(x.manifest) for x in self.read().documents()}

    def read(self, kinds: Iterable[str] = ()) -> Stored:
        informers = [each for kind, each in self._informers.items() if not kinds or kind in kinds]
        objects = (cached.manifest() for each in informers for cached in each.snapshot().values())
        return Stored(tuple(objects), self._warnings)

    def application(self, name: str) -> Manifest | None:
        found = self._informers["Application"].get(ObjectKey(*APPLICATION, self.namespace, name))
        return found.manifest() if found else None

    def rivals(self, now: float, application: Manifest | None = None) -> Rivals:
        """For all Applications, or for just this one."""
        apps = [application] if application else self.read(["Application"]).objects
        return find_rivals([*apps, *self.read(["StatefulSet", "Deployment"]).objects], now)

    def written(self, application: Manifest) -> None:
        self._informers["Application"].offer(application)

    def close(self) -> None:
        for informer in self._informers.values():
            informer.stop()

    def _changed(self, manifest: Manifest) -> None:
        key = ObjectKey.of(manifest)
        with self._lock:
            cached = self._informers[key.kind].get(key)
            document = _document(cached.manifest()) if cached else None
            before = self._digests.pop(key, None)
            if document:
                self._digests[key] = digest(document.manifest)
            self.version += before != self._digests.get(key)
            self.changes += key.group != ""
        if key.group_kind == APPLICATION:
            self.on_application(key.name)


def _scopes(cluster: Cluster, namespace: str) -> list[Scope]:
    if cluster.discovery.find(*APPLICATION) is None:
        hint = "--from-cluster needs Argo CD's CRDs. Install them, or give the Applications with -f."
        raise ClusterError("the cluster does not serve Applications", where=cluster.context.server, hint=hint)
    served = filter(None, (cluster.discovery.find(*kind) for kind in _KINDS))
    return [Scope(each, namespace, CONTROLLER_LABEL if each.group == "apps" else "") for each in served]


def _unreadable(scope: Scope) -> str:
    """The warning. Raises for a kind that cede cannot do without."""
    what, hint = (
        f"cede may not list {scope}",
        "`cede manifests --from-cluster` shows the rights that it needs.",
    )
    if (scope.resource.group, scope.resource.kind) in _NEEDED:
        raise ClusterError(what, hint=hint)
    lost = "a running Argo CD shows only by its writes" if scope.label else "it has none of Argo CD's logins"
    return f"{what}, so {lost}. {hint}"


def _document(manifest: Manifest) -> Document | None:
    key = ObjectKey.of(manifest)
    if key.group != "argoproj.io" and not is_setting(manifest):
        return None
    metadata = {name: value for name, value in manifest["metadata"].items() if name in _KEPT_METADATA}
    metadata["annotations"] = {k: v for k, v in annotations(manifest).items() if k != LAST_APPLIED_ANNOTATION}
    written = {name: value for name, value in manifest.items() if name != "status"}
    return Document(written | {"metadata": metadata}, Origin(str(key)))
