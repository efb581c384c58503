"""What counts as a Secret's value, so that it can be kept out of everything cede shows or stores."""

import base64
import difflib
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

from cede.config.manifest import Manifest

MASK = "***"
LAST_APPLIED_ANNOTATION = "kubectl.kubernetes.io/last-applied-configuration"
PUBLIC_FIELDS = ("apiVersion", "kind", "metadata", "type", "immutable")

_SHORT = re.compile(r"[A-Za-z]{1,7}|.{1,3}")  # It turns up by chance inside other words.
_GO_ESCAPES = {ord(character): f"\\u{ord(character):04x}" for character in "<>&"}
_SHORTEST_LINE = 8


def is_secret(manifest: Manifest | None) -> bool:
    return manifest is not None and manifest.get("kind") == "Secret" and manifest.get("apiVersion") == "v1"


def meant_as_secret(manifest: Manifest | None) -> bool:
    """True as well for one that the server would refuse: a slip in its type must not unmask it."""
    if manifest is None:
        return False
    group = str(manifest.get("apiVersion")).rpartition("/")[0]
    custom = "." in group and not group.startswith("core.k8s")
    return not custom and ("stringData" in manifest or _resembles_secret(str(manifest.get("kind"))))


def secret_values(*manifests: Manifest | None) -> Iterator[str]:
    for manifest in manifests:
        if manifest and meant_as_secret(manifest):
            yield from _scalars([value for name, value in manifest.items() if name not in PUBLIC_FIELDS])


def scrub(text: str, *manifests: Manifest | None) -> str:
    """`text` without the values of any Secret among `manifests`."""
    return mask(text, secret_values(*manifests))


def mask(text: str, values: Iterable[str]) -> str:
    for value in spellings(values):
        if value in text:
            whole_word = rf"(?<![A-Za-z0-9]){re.escape(value)}(?![A-Za-z0-9])"
            text = re.sub(whole_word, MASK, text) if _SHORT.fullmatch(value) else text.replace(value, MASK)
    return text


def spellings(values: Iterable[str]) -> list[str]:
    """As servers and tools echo them, the longest first."""
    forms = set(values)
    for value in list(forms):
        forms.add(base64.b64encode(value.encode(errors="replace")).decode())
        with suppress(ValueError):  # Not base64, or not text: there is no plain form to echo.
            forms.add(base64.b64decode(value, validate=True).decode())
    for form in list(forms):
        quoted = json.dumps(form, ensure_ascii=False)[1:-1]
        forms |= {form.strip(), json.dumps(form)[1:-1], quoted, quoted.translate(_GO_ESCAPES)}
        forms |= {line for line in map(str.strip, form.splitlines()) if len(line) >= _SHORTEST_LINE}
        if len(form) > 1:  # How Go prints bytes.
            forms.add(" ".join(map(str, form.encode(errors="replace"))))
    return sorted(filter(str.strip, forms), key=len, reverse=True)


@lru_cache(maxsize=1024)
def _resembles_secret(kind: str) -> bool:
    return bool(difflib.get_close_matches(kind.lower(), ["secret"], cutoff=0.75))


def _scalars(tree: Any) -> Iterator[str]:
    if isinstance(tree, dict | list):
        for child in tree.values() if isinstance(tree, dict) else tree:
            yield from _scalars(child)
    elif tree is not None:
        yield str(tree)
