"""The kinds that are edited, each with its shape in every API version."""

from tests.differential.shapes import Items, Map, item, one_of

GROUP = "differential.example.com"
TEXT = one_of("a", "b", "", "1", "1.0", "null")
WORDS = one_of([], ["a"], ["a", "b"], ["b", "a", "a"], ["1"], ["1.0"])
STRINGS = Map({"one": TEXT, "two": TEXT, "example.com/three": TEXT})
QUANTITY = one_of("100m", 0.1, 0.5, "0.5", 1, "1000m", "1024Mi", "1Gi", "1e3")
INT_OR_STRING = one_of(1, 2, "25%", "50%")
PORT = one_of(80, 8080, "http")
AMOUNTS = Map({"cpu": QUANTITY, "memory": QUANTITY})
APP = {"app": "web"}


def _container(name):
    ports = [
        item(name="http", containerPort=8080),
        item(name="metrics", containerPort=8080),
        item({"protocol": one_of("TCP", "UDP")}, name="dns", containerPort=53),
    ]
    variables = [
        item({"value": TEXT}, name="A"),
        item({"value": TEXT}, name="B"),
        item(name="C", value="first"),
        item(name="C", value="$(C) again"),
    ]
    probe = Map(
        {"periodSeconds": one_of(5, 10)}, {"httpGet": Map({"path": one_of("/", "/up")}, {"port": PORT})}
    )
    optional = {
        "args": WORDS,
        "env": Items(variables),
        "ports": Items(ports),
        "readinessProbe": probe,
        "resources": Map({"limits": AMOUNTS}),
        "securityContext": Map({"runAsUser": one_of(0, 1000), "capabilities": Map({"drop": WORDS})}),
    }
    return item(optional, name=name, image="app:1")


def _template(**required):
    scratch = Map({"sizeLimit": QUANTITY, "medium": one_of("Memory")})
    optional = {
        "nodeSelector": STRINGS,
        "securityContext": Map({"fsGroup": one_of(1, 2)}),
        "volumes": Items([item({"emptyDir": scratch}, name="scratch")]),
        "imagePullSecrets": one_of([], [{"name": "a"}], [{"name": "a"}, {"name": "b"}, {"name": "a"}]),
        "hostAliases": Items([item(ip="127.0.0.1", hostnames=[name]) for name in "ab"]),
        "tolerations": Items([item({"value": TEXT}, key=key) for key in "ab"]),
    }
    containers = Items([_container("app"), _container("side")], least=1)
    metadata = Map({"annotations": STRINGS}, {"labels": one_of(APP)})
    return Map({}, {"metadata": metadata, "spec": Map(optional, {"containers": containers, **required})})


def _spec(optional, **required):
    return {"spec": Map(optional, required)}


def _widget(**more):
    part = {"size": INT_OR_STRING, "tags": STRINGS}
    return _spec(
        {
            "note": TEXT,
            "mode": one_of("fast", "slow"),
            "tags": STRINGS,
            "nested": Map({"inner": Map(part), "words": WORDS}),
            "keyed": Items([item(part, name=name) for name in "abc"]),
            "atomic": Items([item(part, name=name) for name in "ab"]),
            "set": one_of([], ["a"], ["a", "b"], ["b", "a"]),
            "free": Map(
                {"map": Map({"deep": STRINGS}), "any": one_of(1, "1", True, [], {}, {"a": 1}, [{"a": 1}])}
            ),
            **more,
        }
    )


_SELECTOR = one_of({"matchLabels": APP})
_SCALED = {
    "scaleTargetRef": one_of({"apiVersion": "apps/v1", "kind": "Deployment", "name": "absent"}),
    "maxReplicas": one_of(3, 4),
}
_CPU = [
    {
        "type": "Resource",
        "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": n}},
    }
    for n in (50, 70)
]
_ROLLING = Map({"rollingUpdate": Map({"maxSurge": INT_OR_STRING, "maxUnavailable": INT_OR_STRING})})
_SERVICE_PORTS = [
    item({"targetPort": PORT}, name="http", port=80),
    item({"targetPort": PORT}, name="dns", port=53, protocol="UDP"),
    item({"appProtocol": one_of("http")}, name="admin", port=81),
]
_DATA = Map({"one": TEXT, "two": TEXT})

KINDS = {
    "ConfigMap": {"v1": {"data": _DATA}},
    "Secret": {"v1": {"data": Map({"a": one_of("YQ==", "Yg=="), "b": one_of("", "Yg==")})}},
    "Service": {
        "v1": _spec(
            {"selector": STRINGS, "sessionAffinity": one_of("None")}, ports=Items(_SERVICE_PORTS, least=1)
        )
    },
    "Deployment": {
        "apps/v1": _spec(
            {"strategy": _ROLLING, "minReadySeconds": one_of(0, 5)},
            replicas=one_of(0),
            paused=one_of(True),
            selector=_SELECTOR,
            template=_template(),
        )
    },
    "CronJob": {
        "batch/v1": _spec(
            {},
            schedule=one_of("0 0 1 1 *"),
            suspend=one_of(True),
            jobTemplate=Map({}, _spec({}, template=_template(restartPolicy=one_of("Never")))),
        )
    },
    "PodDisruptionBudget": {
        "policy/v1": _spec({"maxUnavailable": INT_OR_STRING, "selector": Map({"matchLabels": STRINGS})})
    },
    "HorizontalPodAutoscaler": {
        "autoscaling/v1": _spec(
            {"minReplicas": one_of(1, 2)}, targetCPUUtilizationPercentage=one_of(50, 60), **_SCALED
        ),
        "autoscaling/v2": _spec({"minReplicas": one_of(1, 2)}, metrics=one_of(_CPU[:1], _CPU[1:]), **_SCALED),
    },
    "Widget": {f"{GROUP}/v1": _widget(), f"{GROUP}/v2": _widget(extra=one_of("x", "z"))},
    "Gadget": {f"{GROUP}/v1": _widget(), f"{GROUP}/v2": _widget(extra=one_of("x", "z"))},
}
METADATA = Map({"labels": STRINGS, "annotations": STRINGS})


def crd(kind, stored, group=GROUP):
    """v2 has one more field than v1, with a default."""

    def having(**properties):
        return {"type": "object", "properties": properties}

    text = {"type": "string"}
    tags, words = {"type": "object", "additionalProperties": text}, {"type": "array", "items": text}
    part = having(name=text, size={"x-kubernetes-int-or-string": True}, tags=tags)
    parts = {"type": "array", "items": part | {"required": ["name"]}}
    fields = {
        "note": text | {"nullable": True},
        "mode": text | {"default": "slow"},
        "tags": tags,
        "nested": having(inner=part, words=words),
        "keyed": parts | {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]},
        "atomic": parts,
        "set": words | {"x-kubernetes-list-type": "set"},
        "free": {"type": "object", "x-kubernetes-preserve-unknown-fields": True},
    }
    specs = {"v1": having(**fields), "v2": having(**fields, extra=text | {"default": "x"})}
    versions = [
        {
            "name": name,
            "served": True,
            "storage": name == stored,
            "schema": {"openAPIV3Schema": having(spec=spec)},
        }
        for name, spec in specs.items()
    ]
    plural = f"{kind.lower()}s"
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": versions,
        },
    }
