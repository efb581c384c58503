"""Argo CD's objects, as its users write them."""

import json

import yaml

from cede.config.manifest import Document, ObjectKey, Origin


def argo_secret(role, called="login", **fields):
    metadata = {"name": called, "labels": {"argocd.argoproj.io/secret-type": role}}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": fields}


def cluster_secret(name, server, **config):
    return argo_secret("cluster", name, name=name, server=server, config=json.dumps(config))


def argo_object(kind, name, spec, **metadata):
    head = {"apiVersion": "argoproj.io/v1alpha1", "kind": kind}
    return head | {"metadata": {"name": name, **metadata}, "spec": spec}


def application(name, url="https://git.example.com/shop", namespace="shop", metadata=None, **spec):
    usual = {
        "project": "default",
        "source": {"repoURL": url, "path": name},
        "destination": {"name": "in-cluster", "namespace": namespace},
    }
    return argo_object("Application", name, usual | spec, **metadata or {})


def documents(*manifests):
    return [Document(each, Origin(str(ObjectKey.of(each)))) for each in manifests]


def written(folder, *manifests):
    (file := folder / "given.yaml").write_text(yaml.safe_dump_all(manifests))
    return file
