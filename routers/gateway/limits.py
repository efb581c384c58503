"""What the Gateway API's CRDs would refuse of a header or mirror rule, found before the canary begins."""

import re
from collections.abc import Iterator

from cede.config.errors import RouteError
from cede.config.manifest import dig
from cede.config.traffic import Route
from cede.routers.core.conditions import HEADER_NAME
from cede.routers.core.trees import Node, nodes

_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_WORD = r"[A-Za-z_]\w*"
# Each text's pattern, its greatest length, and how to say so.
_TEXTS = {
    "the name of a rule": (rf"{_LABEL}(\.{_LABEL})*", 253, "lower-case letters, digits and dashes"),
    "a header name": (HEADER_NAME, 256, "letters, digits and dashes"),
    "a header value": (".+", 4096, "one character or more"),
    "a path pattern": (".+", 1024, "one character or more"),
    "a path": (
        r"(?!.*(//|/\.\.?(/|$)|%2[fF]))/([-\w/.~!$&'()*+,;=:@]|%[0-9a-fA-F]{2})*",
        1024,
        "URL characters, without //, %2F or a segment of dots",
    ),
    "a gRPC service": (rf"\.?{_WORD}(\.{_WORD})*", 1024, "letters, digits, underscores and dots"),
    "a gRPC method": (_WORD, 1024, "letters, digits and underscores"),
}


def require_valid(route: Route, rules: list[Node], added: list[Node]) -> None:
    """`added` are those of `rules` that the rollout has derived."""
    where = f"{route.key}, spec.rules"
    for what, text in (each for rule in added for each in _texts(rule)):
        pattern, longest, allowed = _TEXTS[what]
        if len(text) > longest or not re.fullmatch(pattern, text, re.ASCII | re.DOTALL):
            hint = f"In the Rollout, use {allowed}; {longest} at most."
            raise RouteError(f"{text[:80]!r} cannot be {what}", where=where, hint=hint)
    matches = [len(nodes(rule, "matches")) or 1 for rule in rules]
    headers = [len(nodes(match, "headers")) for rule in added for match in nodes(rule, "matches")]
    moving, narrowing = f"Move some rules to another {route.key.kind}.", "Use fewer."
    for what, count, limit, hint in (
        ("rules", len(rules), 16, moving),
        ("matches", sum(matches), 128, moving),
        ("matches in one rule", max(matches, default=0), 64, moving),
        ("headers in one match", max(headers, default=0), 16, narrowing),
        ("filters in one rule", max((len(nodes(x, "filters")) for x in added), default=0), 16, narrowing),
    ):
        if count > limit:
            what = f"with its header and mirror routes it would have {count} {what}, and the limit is {limit}"
            raise RouteError(what, where=where, hint=hint)


def _texts(rule: Node) -> Iterator[tuple[str, str]]:
    yield "the name of a rule", rule["name"]
    for match in nodes(rule, "matches"):
        for header in nodes(match, "headers"):
            yield from (("a header name", header["name"]), ("a header value", header["value"]))
        if path := match.get("path"):
            yield "a path pattern" if path["type"] == "RegularExpression" else "a path", path["value"]
        if dig(match, "method", "type") == "Exact":
            yield from ((f"a gRPC {part}", text) for part, text in match["method"].items() if part != "type")
