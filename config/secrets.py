"""What counts as a Secret's value, so that it can be kept out of everything cede shows or stores."""

import base64
import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from cede.config.manifest import Manifest

MASK = "***"
LAST_APPLIED_ANNOTATION = "kubectl.kubernetes.io/last-applied-configuration"


def is_secret(manifest: Manifest | None) -> bool:
    return manifest is not None and manifest.get("kind") == "Secret" and manifest.get("apiVersion") == "v1"


def scrub(text: str, *manifests: Manifest | None) -> str:
    """`text` without the values of any Secret among `manifests`, in the spellings that servers echo."""
    values = {
        spelling
        for manifest in manifests
        if manifest is not None and is_secret(manifest)
        for section in ("data", "stringData")
        for value in _scalars(manifest.get(section))
        for spelling in _spellings(value)
        if spelling.strip()
    }
    for value in sorted(values, key=len, reverse=True):
        text = text.replace(value, MASK)
    return text


def _scalars(tree: Any) -> Iterator[str]:
    if isinstance(tree, dict | list):
        for child in tree.values() if isinstance(tree, dict) else tree:
            yield from _scalars(child)
    elif tree is not None:
        yield str(tree)


def _spellings(value: str) -> set[str]:
    forms = {value, base64.b64encode(value.encode()).decode()}
    with suppress(ValueError):  # Not base64, or not text: there is no plain form to echo.
        forms.add(base64.b64decode(value, validate=True).decode())
    return forms | {form.strip() for form in forms} | {json.dumps(form)[1:-1] for form in forms}
