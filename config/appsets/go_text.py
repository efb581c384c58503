"""Respells a Go template so that Helm runs it as Argo CD would.

Helm has the language and Sprig. It lacks Argo CD's own functions and the `missingkey` options, and has
functions that a set must not call. Whatever is malformed is passed on, for Go's parser to refuse.
"""

import re
from collections.abc import Iterator

from cede.config.appsets.spec import MissingKey
from cede.config.errors import ConfigError

_QUOTED = r""""(?:[^"\\\n]|\\.)*+"|`[^`]*+`|'(?:[^'\\\n]|\\.)*+'"""
_ACTION = re.compile(rf"\{{\{{(-\s)?(/\*.*?\*/|(?:{_QUOTED}|[^\"`'])*?)(\s-)?\}}\}}", re.DOTALL)
_FIELDS = r"(?:\.[^\W\d]\w*)"
_TOKEN = re.compile(rf"{_QUOTED}|\){_FIELDS}*|\$\w*{_FIELDS}*|{_FIELDS}+|:=|[\w.+-]+|\S")
_CHAIN = re.compile(rf"(.*?)({_FIELDS}+)", re.DOTALL)
_KEYWORDS = ("if", "else", "end", "range", "with", "define", "block", "template", "break", "continue")
_NOT_ARGO = re.compile(
    r"env|expandenv|getHostByName|lookup|include|tpl|required|fromJsonArray|toYamlPretty|mustToYaml|\w+Toml"
)
_STRUCTURAL = re.compile(r"toYaml|(to|mustTo)(Pretty|Raw)?Json|n?indent|quote")
# What takes a function's place, and what follows its arguments. `include` takes one value, and gives text.
_RESPELT = {
    "normalize": ('include "cede.normalize"', ""),
    "slugify": ("list", ' | include "cede.slugify"'),
    "fromJson": ("mustFromJson", ""),
    "fromYaml": ("fromYaml", ' | include "cede.parsed" | mustFromJson'),
    "fromYamlArray": ("fromYamlArray", ' | include "cede.parsed" | mustFromJson'),
}
_TEXT_MAP = re.compile(r"\$?\.metadata\.(labels|annotations)")  # In Go these give "" for a missing key.
_DEEPEST = 12

# A missing key is told by calling a template that does not exist: `fail` would not say where it was.
MISSING_KEY = re.compile(r'no template "missing:(\w+)"')
FUNCTIONS = """
{{- define "cede.normalize" }}
  {{- regexReplaceAll "[^-a-z0-9.]" (lower .) "-" | trunc 253 | trimAll "-." }}
{{- end }}
{{- define "cede.slugify" }}
  {{- $slug := regexReplaceAll "[-.]+" (include "cede.normalize" (last .)) "-" }}
  {{- $size := ternary (first .) 50 (gt (len .) 1) }}
  {{- if and (gt $size 0) (gt (len $slug) $size) }}
    {{- $words := regexFind "^.*-" (trunc (add1 $size | int) $slug) }}
    {{- $slug = and (or (lt (len .) 3) (index . 1)) $words | default (trunc $size $slug) }}
  {{- end }}
  {{- trimAll "-" $slug }}
{{- end }}
{{- define "cede.parsed" }}
  {{- if regexMatch `^(."Error":|.)"error (converting YAML|unmarshaling JSON)` (toJson .) }}
    {{- fail "fromYaml needs a map in YAML, and fromYamlArray a list" }}
  {{- end }}
  {{- toJson . }}
{{- end }}
{{- define "cede.require" }}
  {{- $at := first . }}
  {{- range rest . }}
    {{- if not (typeIs "map[string]interface {}" $at) }}{{ break }}{{ end }}
    {{- if not (hasKey $at .) }}{{ include (print "missing:" .) . }}{{ end }}
    {{- $at = index $at . }}
  {{- end }}
{{- end }}
"""


def for_helm(text: str, missing_key: MissingKey, mark: str = "") -> str:
    """`mark` is printed around each value, unless a function such as toYaml has made it part of the YAML."""

    def respell(action: re.Match[str]) -> str:
        before, body, after = action[1] or "", action[2], action[3] or ""
        if body.startswith("/*") or not (tokens := _TOKEN.findall(body)):
            return action[0]
        if mark and "squote" in (tokens[0], tokens[-1]):  # It escapes nothing.
            tokens = ["quote" if each == "squote" else each for each in tokens]
        body = _pipeline(iter(tokens), missing_key, 0)[0]
        prints = tokens[0] not in _KEYWORDS and not {":=", "="} & set(tokens)
        if mark and prints and not any(map(_STRUCTURAL.fullmatch, tokens)):
            body = f'"{mark}" }}}}{{{{ {body} }}}}{{{{ "{mark}"'
        return f"{{{{{before} {body} {after}}}}}"

    return _ACTION.sub(respell, text)


def fields_in(text: str) -> list[list[str]]:
    """Each parameter that it names, as the keys that lead to it."""
    tokens = (token for action in _ACTION.finditer(text) for token in _TOKEN.findall(action[2]))
    return [token.split(".")[1:] for token in tokens if re.fullmatch(rf"\$?{_FIELDS}+", token)]


def _pipeline(tokens: Iterator[str], missing_key: MissingKey, depth: int) -> tuple[str, str]:
    """Up to its closing bracket, which is returned too, with any fields that follow it."""
    if depth > _DEEPEST:
        raise ConfigError("its brackets are nested too deeply")
    words: list[str] = []
    command: list[str] = []
    for token in tokens:
        if _NOT_ARGO.fullmatch(token):
            hint = "Templates have Sprig and Argo CD's functions, and no environment, files or network."
            raise ConfigError(f'function "{token}" not defined', hint=hint)
        if token.startswith(")") and depth:
            return " ".join([*words, _command(command, missing_key)]), token
        if token == "(":
            inner, closing = _pipeline(tokens, missing_key, depth + 1)
            command.append(f"({inner}{closing}")
        elif token in ("|", ":=", "=", ",", *_KEYWORDS):
            words += [_command(command, missing_key), token]
            command = []
        else:
            command.append(token)
    return " ".join([*words, _command(command, missing_key)]), ""


def _command(words: list[str], missing_key: MissingKey) -> str:
    if not words or (len(words) == 1 and words[0] not in _RESPELT):
        return "".join(_operand(each, missing_key) for each in words)
    function, after = _RESPELT.get(words[0], (words[0], ""))
    text = " ".join([function, *(_operand(each, missing_key) for each in words[1:])]) + after
    if len(words) == 3 and words[0] == "index" and _TEXT_MAP.fullmatch(words[1]):
        return f'or ({text}) ""'
    return text


def _operand(word: str, missing_key: MissingKey) -> str:
    chain = _CHAIN.fullmatch(word) if word[0] in ".$(" else None
    if chain is None or missing_key == "zero":  # That is Helm's own setting.
        return word
    start, keys = chain[1], chain[2].split(".")[1:]
    if missing_key == "error":
        quoted = " ".join(f'"{key}"' for key in keys)
        return f'(or (include "cede.require" (list {start or "."} {quoted})) {word})'
    for key in keys:  # In brackets, a field of nothing is nothing.
        start = f"({start}.{key})"
    return start
