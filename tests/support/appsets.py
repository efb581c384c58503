"""ApplicationSets for tests."""

import yaml

IN_CLUSTER = "https://kubernetes.default.svc"


def application_set(
    generators, *, url="https://git.invalid/x.git", name="{{name}}", app=None, meta=None, **spec
):
    """`app` is laid over the template's spec, and `meta` over its metadata."""
    source = {"repoURL": url, "path": f"apps/{name}"}
    template = {
        "metadata": {"name": name} | (meta or {}),
        "spec": {"source": source, "destination": {"server": IN_CLUSTER, "namespace": "shop"}} | (app or {}),
    }
    return {
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "ApplicationSet",
        "metadata": {"name": "fleet"},
        "spec": {"generators": generators, "template": template} | spec,
    }


def listed(*elements, **more):
    return {"list": {"elements": [{"name": x} if isinstance(x, str) else x for x in elements], **more}}


def folders(url, pattern="apps/*"):
    return {"git": {"repoURL": url, "revision": "HEAD", "directories": [{"path": pattern}]}}


def written(file, *manifests):
    file.write_text(yaml.safe_dump_all(manifests, sort_keys=False))
    return file
