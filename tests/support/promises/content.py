"""What a route holds apart from loans and pins, as leaves that can be compared with Git's."""

from cede.config.manifest import clone, dig
from cede.config.names import HASH_LABEL, PINNED_BY_ANNOTATION
from tests.support.promises.reading import lanes, leaves, managed_name

_BOOKKEEPING = (
    "cede.dev/",
    PINNED_BY_ANNOTATION,
    "kubectl.kubernetes.io/last-applied-configuration",
    "argocd.argoproj.io/tracking-id",
)
_SERVICE_DEFAULTS = {
    *("clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy", "sessionAffinity", "sessionAffinityConfig"),
    *("internalTrafficPolicy", "externalTrafficPolicy", "allocateLoadBalancerNodePorts"),
    *("type", "protocol", "targetPort", "nodePort", "healthCheckNodePort"),
}
_ROUTE_DEFAULTS = {  # What the CRDs of Gateway API and OpenShift fill in.
    "group": ("", "gateway.networking.k8s.io"),
    "kind": ("Service", "Gateway"),
    "type": ("PathPrefix", "Exact", "Cookie"),
    "value": ("/",),
    "weight": (1, 100),
    "statusCode": (302,),
    "denominator": (100,),
    "wildcardPolicy": ("None",),
}


def without_managed(body, managed):
    body = clone(body)
    for section in ("http", "rules"):
        if rules := dig(body, "spec", section):
            body["spec"][section] = [x for x in rules if not managed_name(x.get("name", ""), managed)]
    return body


def content(body, folded):
    """`folded` holds the (lane path, pair) whose split is a rollout's business. Their total still counts."""
    metadata = {part: body["metadata"].get(part) for part in ("labels", "annotations")}
    found = {
        path: value
        for path, value in leaves({"metadata": metadata, "spec": body.get("spec")}).items()
        if path[-1] != HASH_LABEL and not str(path[-1]).startswith(_BOOKKEEPING)
    }
    for lane in lanes(body):
        for path, pair in folded:
            if path == lane.path and (both := lane.find(pair)):
                for backend in both:
                    found.pop(backend.path, None)
                if len(lane.backends) > 2:
                    found[both[0].path] = sum(backend.weight for backend in both)
    return found


def differences(kind, live, wanted):
    """The live value, or None, wherever it is neither the wanted one nor a default."""
    return {
        path: live.get(path)
        for path in live.keys() | wanted.keys()
        if live.get(path) != wanted.get(path) and (path in wanted or not _is_default(kind, path, live[path]))
    }


def _is_default(kind, path, value):
    if path[0] != "spec":
        return False
    if kind == "Service":
        return path[1] != "selector" and bool(_SERVICE_DEFAULTS & set(path))
    return kind.endswith("Route") and value in _ROUTE_DEFAULTS.get(path[-1], ())


def pointer(path):
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in path)
