"""Equal numbers of Deployments, Services, ConfigMaps and ServiceAccounts, about 1.3 kB of YAML each."""

from concurrent.futures import ThreadPoolExecutor

import yaml


def objects(count, prefix="svc"):
    makers = (deployment, service, config_map, service_account)
    return [makers[number % 4](f"{prefix}-{number // 4:05}") for number in range(count)]


def files(manifests, folder):
    return {
        f"{folder}/{x['kind'].lower()}-{x['metadata']['name']}.yaml": yaml.dump(x, Dumper=yaml.CSafeDumper)
        for x in manifests
    }


def with_edit(manifest, value):
    metadata = manifest["metadata"]
    return manifest | {
        "metadata": metadata | {"annotations": metadata["annotations"] | {"example.com/edit": str(value)}}
    }


def one_percent(manifests):
    """Of every kind."""
    return [each for number, each in enumerate(manifests) if number % 100 == number // 100 % 4]


def apply_as_kubectl(cluster, manifests, namespace):
    """What `kubectl apply --server-side` stores, sooner. For setting up, and never timed."""

    def apply(manifest):
        cluster.apply(manifest | {"metadata": manifest["metadata"] | {"namespace": namespace}}, "kubectl")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(apply, manifests))


def head(api_version, kind, name):
    labels = {f"app.kubernetes.io/{key}": name for key in ("name", "instance", "part-of")}
    notes = {
        f"example.com/note-{number}": f"Kept by the platform team for {name}, line {number}"
        for number in range(7)
    }
    return {
        "apiVersion": api_version,
        "kind": kind,
        "metadata": {"name": name, "labels": labels, "annotations": notes},
    }


def deployment(name):
    def container(role, port):
        return {
            "name": role,
            "image": f"registry.example.com/{name}-{role}:1.0.0",
            "ports": [{"name": role, "containerPort": port}],
            "env": [{"name": f"SETTING_{number}", "value": f"value-{number}"} for number in range(4)],
            "resources": {"requests": {"cpu": "100m", "memory": "64Mi"}, "limits": {"memory": "128Mi"}},
            "readinessProbe": {"httpGet": {"path": "/ready", "port": port}},
        }

    pod = {"serviceAccountName": name, "containers": [container("app", 8080), container("proxy", 9090)]}
    template = {"metadata": {"labels": {"app": name}}, "spec": pod}
    spec = {"replicas": 0, "selector": {"matchLabels": {"app": name}}, "template": template}
    return head("apps/v1", "Deployment", name) | {"spec": spec}


def service(name):
    ports = [{"name": role, "port": port, "targetPort": role} for role, port in (("app", 80), ("proxy", 90))]
    return head("v1", "Service", name) | {"spec": {"selector": {"app": name}, "ports": ports}}


def config_map(name):
    return head("v1", "ConfigMap", name) | {
        "data": {f"setting-{n}": f"a value of some length for {name}, {n}" for n in range(12)}
    }


def service_account(name):
    return head("v1", "ServiceAccount", name) | {"imagePullSecrets": [{"name": "registry"}]}
