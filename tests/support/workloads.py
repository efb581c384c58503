"""The smallest workloads that the API server accepts."""


def pod_template(labels, image="app:1", restart="Always"):
    spec = {"restartPolicy": restart, "containers": [{"name": "app", "image": image}]}
    return {"metadata": {"labels": labels}, "spec": spec}


def replica_set(namespace, name, labels, replicas=1, image="app:1"):
    return {
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "metadata": {"name": name, "namespace": namespace, "labels": labels},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": labels},
            "template": pod_template(labels, image),
        },
    }


def job(namespace, name, image="app:1"):
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"backoffLimit": 0, "template": pod_template({"app": name}, image, "Never")},
    }
