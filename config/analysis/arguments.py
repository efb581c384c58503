"""Arguments: declared by templates, supplied by the Rollout, and substituted as text."""

import base64
import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from cede.config.errors import ConfigError
from cede.config.files.place import Block, Place
from cede.config.manifest import Manifest, ObjectKey, dig

Lookup = Callable[[ObjectKey], Manifest | None]

_PLACEHOLDER = re.compile(r"\{\{\s*([\w.-]+)\s*\}\}")
_STEP = re.compile(r"""\.?([^.\[\]]+)|\[(\d+)\]|\[['"]([^'"]*)['"]\]""")


class Missing(ConfigError):
    """A template or Secret that is not there, and may yet come."""


class Hashes(NamedTuple):
    """The pod-template hashes that `podTemplateHashValue` stands for."""

    stable: str
    latest: str


class SecretKey(Block, frozen=True):
    name: str
    key: str


class _FieldRef(Block, frozen=True):
    field_path: str


class _Source(Block, frozen=True):
    secret_key_ref: SecretKey | None = None
    field_ref: _FieldRef | None = None
    pod_template_hash_value: str = ""


class Argument(Block, frozen=True):
    name: str
    value: str | None = None
    value_from: _Source | None = None

    @property
    def is_set(self) -> bool:
        return self.value is not None or self.value_from is not None


def value_of(argument: Argument, rollout: Manifest, hashes: Hashes, place: Place) -> str | SecretKey:
    source = argument.value_from
    if source is None:
        if argument.value is None:
            raise place.error(
                f"the argument {argument.name} has no value", "Give it one in the Rollout's `args`."
            )
        return argument.value
    if source.secret_key_ref:
        return source.secret_key_ref
    if source.field_ref:
        return _field(rollout, source.field_ref.field_path, place)
    if source.pod_template_hash_value not in ("Stable", "Latest"):
        raise place.error(
            f"the argument {argument.name} has no usable `valueFrom`",
            "Use secretKeyRef, fieldRef, or podTemplateHashValue with Stable or Latest.",
        )
    return hashes.stable if source.pod_template_hash_value == "Stable" else hashes.latest


def _field(rollout: Manifest, path: str, place: Place) -> str:
    if re.fullmatch(r"metadata\.(labels|annotations)\['[^']*'\]", path):  # As in the downward API.
        part, name, _ = re.split(r"\['|'\]", path.removeprefix("metadata."))
        return str(dig(rollout, "metadata", part, name, default=""))
    node: Any = rollout
    for match in _STEP.finditer(path):
        step = match[match.lastindex or 0]
        if isinstance(node, list):
            node = node[int(step)] if step.isdecimal() and int(step) < len(node) else None
        else:
            node = dig(node, step)
    if node is None and path.startswith(("status.", "metadata.uid")):
        raise Missing(f"the Rollout has no {path} yet", where=place)
    if node is None or isinstance(node, dict | list):
        raise place.error(f"the Rollout has no single value at {path}", "Correct the `fieldPath`.")
    return node if isinstance(node, str) else json.dumps(node)


def read_secret(reference: SecretKey, namespace: str, lookup: Lookup) -> str:
    key = ObjectKey("", "Secret", namespace, reference.name)
    secret = lookup(key)
    encoded = dig(secret, "data", reference.key)
    if encoded is None:
        what = f"it has no key {reference.key}" if secret else "it does not exist"
        raise Missing(what, where=key, hint="An analysis argument reads it.")
    try:
        return base64.b64decode(encoded).decode()
    except ValueError:
        raise ConfigError(f"the key {reference.key} does not hold text", where=key) from None


def substitute(tree: Any, values: dict[str, str], place: Place) -> Any:
    """One pass, so a value that looks like a placeholder stays text."""

    def value(match: re.Match[str]) -> str:
        if match[1].startswith("args.") and (name := match[1].removeprefix("args.")) in values:
            return values[name]
        raise place.error(f"{match[0]} is not a declared argument", "Declare it in the template's `args`.")

    if isinstance(tree, dict):
        return {substitute(k, values, place): substitute(v, values, place.at(k)) for k, v in tree.items()}
    if isinstance(tree, list):
        return [substitute(item, values, place.at(index)) for index, item in enumerate(tree)]
    return _PLACEHOLDER.sub(value, tree) if isinstance(tree, str) else tree
