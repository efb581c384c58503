"""A `jsonPath` as Kubernetes' client reads it, respelled for a library that follows RFC 9535."""

import json
import re
from typing import TYPE_CHECKING

from cede.config.errors import ConfigError

if TYPE_CHECKING:
    import jsonpath

_STRING = r"""'(?:\\.|[^'])*+'|"(?:\\.|[^"])*+\""""
# A name runs up to one of a few signs, and a backslash escapes any of them.
_FIELD = r"(?P<dots>\.\.?)(?P<name>(?:\\.|[^\s.,\[\]$@{}%s])+)"
_IN_PATH = re.compile(
    rf"\[\?\((?P<filter>(?:{_STRING}|(?!\)\]).)*+)\)\]|\['(?P<key>[^']*)'\]|{_STRING}|{_FIELD % ''}"
)
_IN_FILTER = re.compile(rf"{_STRING}|\d+\.\d+|{_FIELD % '!<>=()&|'}")


def compile_json_path(text: str, where: object = "") -> "jsonpath.JSONPath | jsonpath.CompoundJSONPath":
    import jsonpath

    failure = ConfigError(
        "this is not a JSON path", where=where, hint="Write one path in braces: {$.data.ok}"
    )
    braced = re.fullmatch(r"\{(.*)\}", text.strip() or "{$}")
    if not braced:
        raise failure
    path = braced[1].strip().lstrip("$@").removesuffix(".")
    # To Kubernetes ['a.b'] is the same as .a.b. Where that finds nothing, it is one name.
    readings = dict.fromkeys((re.sub(r"\['([^'\s,\[\]$@{}]*\.[^'\s,\[\]$@{}]*)'\]", r".\1", path), path))
    try:
        return jsonpath.compile(" | ".join("$" + _IN_PATH.sub(_respelled, each) for each in readings))
    except jsonpath.JSONPathError:
        raise failure from None


def _respelled(match: re.Match[str]) -> str:
    parts = match.groupdict()
    if test := parts.get("filter"):
        return f"[?({_IN_FILTER.sub(_respelled, re.sub(r'^ *[.]', '@.', test))})]"
    if name := parts["name"] or parts.get("key"):
        selector = "*" if name == "*" else json.dumps(name.replace("\\", ""), ensure_ascii=False)
        return f"{'..' if parts['dots'] == '..' else ''}[{selector}]"
    return match[0]
