"""How plans read a cluster: directly here, from watches in `cache`, and with no cluster in `offline`."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Protocol

from cede.agent.kube.client import Cluster
from cede.agent.kube.errors import Forbidden
from cede.agent.kube.pool import Pool
from cede.config.errors import ClusterError
from cede.config.manifest import Manifest, ObjectKey

Found = Mapping[ObjectKey, Manifest | ClusterError | None]
Listener = Callable[[ObjectKey], None]
_Group = tuple[str, str, str | None, str]  # API group, kind, version and namespace.

_LISTED_PER_GET = 20  # One GET costs about as much as this many objects in a LIST.
_FIRST_PAGE_PER_OBJECT = 3
_MANY_NAMESPACES = 8


class Reader(Protocol):
    complete: bool  # False where an object that is not found may exist all the same.

    @property
    def direct(self) -> "Reader":
        """For what must not be stale."""

    def read(self, versions: Mapping[ObjectKey, str | None]) -> Found:
        """Each object in the API version given, None if it does not exist, or why it cannot be read."""

    def get(self, key: ObjectKey) -> Manifest | None:
        """In any API version."""

    def list(self, group: str, kind: str, namespace: str, wanted: Collection[str] = ()) -> list[Manifest]:
        """Given `wanted`, it may leave out the objects whose text holds none of those words."""

    def subscribe(self, listener: Listener, keys: Iterable[ObjectKey]) -> frozenset[ObjectKey]:
        """Have it told of changes to just these, once they are watched. Returns those that are new to it."""

    def watch(self, keys: Iterable[ObjectKey]) -> bool:
        """False if changes to some of these will go unseen, so that they have to be polled."""


class DirectReader:
    """Makes as few requests as it can, without listing a crowded namespace."""

    complete = True

    def __init__(self, cluster: Cluster, pool: Pool) -> None:
        self._cluster, self._pool = cluster, pool

    @property
    def direct(self) -> Reader:
        return self

    def subscribe(self, listener: Listener, keys: Iterable[ObjectKey]) -> frozenset[ObjectKey]:
        return frozenset()

    def watch(self, keys: Iterable[ObjectKey]) -> bool:
        return False

    def read(self, versions: Mapping[ObjectKey, str | None]) -> Found:
        found: dict[ObjectKey, Manifest | ClusterError | None] = {}
        for listed in self._pool.map(self._list, _grouped(versions).items()):
            found |= listed
        rest = [key for key in versions if key not in found]
        return found | dict(self._pool.map(lambda key: (key, self._get(key, versions[key])), rest))

    def get(self, key: ObjectKey) -> Manifest | None:
        return self._cluster.get(key)

    def _get(self, key: ObjectKey, version: str | None) -> Manifest | ClusterError | None:
        try:
            return self._cluster.get(key, version)
        except ClusterError as error:
            return error

    def _list(self, work: tuple[_Group, list[ObjectKey]]) -> Found:
        """Settles those of the keys that a listing of bounded size can."""
        (group, kind, version, namespace), keys = work
        if len(keys) < 2:
            return {}
        try:
            for limit in (_FIRST_PAGE_PER_OBJECT * len(keys) + 10, _LISTED_PER_GET * len(keys)):
                page = self._cluster.list(group, kind, namespace, version=version, limit=limit)
                if page.complete or len(keys) < _LISTED_PER_GET:
                    break
        except Forbidden:
            return {}
        except ClusterError as error:
            return dict.fromkeys(keys, error)
        items = {ObjectKey.of(item): item for item in page}
        return {key: items.get(key) for key in keys if page.complete or key in items}

    def list(self, group: str, kind: str, namespace: str, wanted: Collection[str] = ()) -> list[Manifest]:
        return self._cluster.list(group, kind, namespace).items


def _grouped(versions: Mapping[ObjectKey, str | None]) -> dict[_Group, list[ObjectKey]]:
    namespaces = defaultdict(set)
    for key in versions:
        namespaces[key.group_kind].add(key.namespace)
    groups = defaultdict(list)
    for key, version in versions.items():
        spread = len(namespaces[key.group_kind]) > _MANY_NAMESPACES
        groups[key.group, key.kind, version, "" if spread else key.namespace].append(key)
    return groups
