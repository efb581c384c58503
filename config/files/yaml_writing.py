"""YAML that Kubernetes, Helm, Kustomize and PyYAML all read as the same tree."""

import re
from typing import Any

import yaml

from cede.config.files.scalars import resolve_plain

_DATE = re.compile(r"[0-9]{4}-[0-9]{1,2}-[0-9]")  # Kustomize would rewrite it as a timestamp.
_OTHER_LINE_BREAKS = re.compile("[\r\x85\u2028\u2029]")


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    # With no style asked for, the emitter still quotes what YAML 1.1 would take for another type.
    style = None
    if _OTHER_LINE_BREAKS.search(text):
        style = '"'
    elif "\n" in text:
        # Kustomize loses the leading blank lines of a block when it writes one out again.
        style = '"' if text[0].isspace() else "|"
    elif not isinstance(resolve_plain(text), str) or _DATE.match(text):
        style = '"'
    return yaml.ScalarNode("tag:yaml.org,2002:str", text, style=style)


_Dumper.add_representer(str, _represent_text)


def dump_yaml(tree: Any) -> str:
    """One document, with keys in their order, no aliases and no folded lines."""
    text = yaml.dump(tree, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**30)
    return text[:-4] if text.endswith("\n...\n") else text
