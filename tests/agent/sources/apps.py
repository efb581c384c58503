"""Applications and manifests for the tests of sources."""

import traceback

import pytest

from cede.config.apps.application import parse_application
from cede.config.errors import SourceError
from cede.config.manifest import Document, Origin


def app_of(*sources):
    spec = {"sources": list(sources), "destination": {"name": "in-cluster", "namespace": "prod"}}
    manifest = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "metadata": {"name": "shop"}}
    return parse_application(Document(manifest | {"spec": spec}, Origin("app.yaml", 1)))


def app(url, **source):
    return app_of({"repoURL": url, **source})


def config_map(name, **data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}


def names(rendering):
    return [document.manifest["metadata"]["name"] for document in rendering.documents]


def failure(renderer, application, **options):
    """The message of the error that the render must raise."""
    with pytest.raises(SourceError) as caught:
        renderer.render(application, **options)
    return str(caught.value)


def traceback_of(renderer, application):
    with pytest.raises(SourceError) as caught:
        renderer.render(application)
    # Without this test's own frames, whose source holds the secret.
    return "".join(traceback.format_exception(caught.value.with_traceback(None)))
