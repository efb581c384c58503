"""A custom kind for tests, each of which gives it a group of its own."""

from tests.support.rollouts import manifest


def widget_crd(group, versions=("v1",)):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    served = [
        {
            "name": name,
            "served": True,
            "storage": name == versions[0],
            "schema": schema,
            "subresources": {"status": {}},
        }
        for name in versions
    ]
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": "Widget", "plural": "widgets"},
        "versions": served,
    }
    return manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"widgets.{group}", spec)


def widget(group, version="v1", name="one"):
    return manifest(f"{group}/{version}", "Widget", name, {"size": 1})
