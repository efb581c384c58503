"""Cuts a tool's error down to its useful line. Helm and Kustomize quote freely from what they read."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from cede.agent.sources.common.urls import display_url
from cede.config.secrets import MASK, mask

_MAX_LENGTH = 400
_MIN_SECRET = 4  # Masking shorter values would blank line numbers and hide nothing.
_NOISE = re.compile(r"Use --debug|WARNING|# Warning|level=(WARN|INFO)|\S+\.go:\d+: |\d{4}/\d\d/\d\d ")
# Where Go starts to print a whole object, a patch, or the offending value.
_DUMP = re.compile(
    r"map\[|&?[\w.]*\{|\[patch: |\[\[|\[\]byte|\[\d+ \d|`|(?<=literal source)|(?<=parse SM or JSON patch)"
)
_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*(?:"|$)')
_NAME = re.compile(r'"[\w./@-]*"')
_REPEATS = re.compile(r"accumulating resources: (accumulation err=')?|error converting YAML to JSON: ")
_SECRET_KIND = re.compile(r"""kind["']?\s*:\s*["']?Secret\b""")
_BELOW_KEY = r"""^([ -]*+).*?(?:{})["']?\s*[:=](.*(?:\n(?:\1[ -].*)?$)*)"""
_PAYLOAD = re.compile(_BELOW_KEY.format(r"\b(?:stringData|data|literals)"), re.M)
_SECRET_SETTING = re.compile(
    _BELOW_KEY.format(r"(?:pass|pw|secret|token|key|credential)\w{0,20}"), re.M | re.I
)
_PLAIN_WORD = re.compile(r"[A-Za-z][a-z]{0,11}|.{1,3}")
# Where Helm puts a value in its messages.
_SET_APART = r"""(?<=["'=]){0}(?![\w/.-])|(?:(?<=: )|(?<=over ))(?<!directory: ){0}$"""


def useful_line(
    complaint: str, renames: Mapping[str, str], secrets: Iterable[str], values: Iterable[str] = ()
) -> str:
    """`renames` gives temporary paths the names that the user knows. `values` may or may not be secret."""
    for path in sorted(renames, key=len, reverse=True):
        complaint = complaint.replace(path, renames[path])
    lines = [line.strip() for line in complaint.splitlines() if line.strip() and not _NOISE.match(line)]
    start = next((number for number, line in enumerate(lines) if line.startswith("Error:")), 0)
    text = _mask(" ".join(_continued(lines[start:])), secrets, values).removeprefix("Error: ")
    text = _QUOTED.sub(lambda found: found[0] if _is_name(found[0]) else f'"{MASK}"', display_url(text))
    if dump := _DUMP.search(text):
        text = f"{text[: dump.start()].rstrip()} ..."
    text = "".join(filter(str.isprintable, _REPEATS.sub("", text)))
    if len(text) > _MAX_LENGTH:  # The place comes first and the cause last.
        text = f"{text[: _MAX_LENGTH // 2]} ... {text[-_MAX_LENGTH // 2 :]}"
    return text or "it gave no reason"


def _is_name(quoted: str) -> bool:
    return bool(_NAME.fullmatch(quoted) or re.fullmatch(r'"(https?|oci)://\S*"', quoted))


def _continued(lines: list[str]) -> Iterator[str]:
    """The first line, and those that finish its sentence."""
    for line in lines[:4]:
        yield line
        if not re.search(r":(\d+)?$", line):
            return


def _mask(text: str, secrets: Iterable[str], values: Iterable[str]) -> str:
    hidden = set(secrets)
    for value in set(values):
        if not _PLAIN_WORD.fullmatch(value):
            hidden.add(value)
        elif value and value in text:  # Elsewhere it is the tool's own word.
            text = re.sub(_SET_APART.format(re.escape(value)), MASK, text)
    # A chart's name is often one of its values too: leave it where it is part of a path.
    charts = set(re.findall(r"([\w.-]+)/templates/", text))
    hidden = {value for value in hidden if len(value) >= _MIN_SECRET}
    pieces = re.split(r"([\w.-]+/templates/)", text) if charts & hidden else [text]
    return "".join(piece if at % 2 else mask(piece, hidden) for at, piece in enumerate(pieces))


def secrets_in(text: str) -> Iterator[str]:
    """The values at or below keys such as `password`."""
    for _, payload in _SECRET_SETTING.findall(text):
        yield from values_in(payload)


def values_in(text: str) -> Iterator[str]:
    """What may be a value in YAML or a .env. The text need not parse: that is often why a tool fails."""
    for line in text.splitlines():
        if (line := line.strip(" \t-")).startswith("#"):
            continue
        _, colon, value = line.partition(": ")
        value = value if colon else "" if line.endswith(":") else line
        for part in (
            value,
            value.partition("=")[2],
            value.partition(" #")[0],
            *re.split(r"[][{},]|: ", value),
        ):
            yield part.strip().strip("\"'").lstrip("*&!")


def secret_values_below(folder: Path) -> Iterator[str]:
    """The values of the Secrets, and of Kustomize's generators of Secrets, in a checkout."""
    for path in folder.rglob("*"):
        if path.is_file():
            text = path.read_text(errors="replace")
            if _SECRET_KIND.search(text) or "secretgenerator" in text.lower():
                for _, payload in _PAYLOAD.findall(text):
                    yield from values_in(payload)
