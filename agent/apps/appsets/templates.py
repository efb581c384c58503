"""Fills in templates, many at a time. Go templates run in Helm, in a chart that holds nothing else."""

import base64
import json
import re
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from cede.agent.sources.common.tools import Tool, tool_environment
from cede.config.appsets.go_text import FUNCTIONS, MISSING_KEY, for_helm
from cede.config.appsets.parameters import Parameters
from cede.config.appsets.spec import SetSpec
from cede.config.errors import ConfigError
from cede.config.files.place import Place
from cede.config.manifest import dig

_PLAIN = re.compile(r"\{\{(.*?)\}\}", re.DOTALL)
_FIELD = re.compile(r"\{\{ *((?:\.[A-Za-z_]\w*)+) *\}\}")
# Only in these may a key be a template. Anywhere else it would be the name of a field.
_FREE_MAPS = frozenset(
    ("labels", "annotations", "commonLabels", "commonAnnotations", "valuesObject", "map")
) | {"elements", "parameters", "matchLabels"}
_CHART = "{apiVersion: v2, name: set, version: 1.0.0}"
_MAIN = """{{- $given := mustFromJson .Values.given }}
apiVersion: v1
kind: Filled
texts:
{{- range $given.texts }}
- "={{ include (first .) (index $given.parameters (int (last .))) | b64enc }}"
{{- end }}
"""


class Job(NamedTuple):
    tree: Any
    parameters: Parameters
    place: Place
    mark: str = ""  # To print around each value.


class _Text(NamedTuple):
    job: int
    text: str


@dataclass(frozen=True)
class Templates:
    spec: SetSpec
    helm: Callable[[], Tool]

    def fill(self, jobs: Sequence[Job]) -> list[Any]:
        """Each text of a tree is a template of its own, so what it gives is text, whatever that holds."""
        places: dict[_Text, Place] = {}
        for number, job in enumerate(jobs):

            def note(text: str, path: tuple[str | int, ...], number: int = number) -> str:
                places[_Text(number, text)] = jobs[number].place.at(*path)
                return text

            _mapped(job.tree, note)
        fill = _fields_only if self.spec.go_template else _plain
        # As in Argo CD, a result with no parameters leaves its templates as they are.
        filled = {x: fill(x.text, jobs[x.job]) if jobs[x.job].parameters else x.text for x in places}
        if rest := {each: places[each] for each, text in filled.items() if text is None}:
            filled |= dict(zip(rest, self._in_helm(rest, jobs), strict=True))

        def result(number: int) -> Any:
            return _mapped(jobs[number].tree, lambda text, _: filled[_Text(number, text)] or "")

        return list(map(result, range(len(jobs))))

    def _in_helm(self, texts: dict[_Text, Place], jobs: Sequence[Job]) -> list[str]:
        sources = {(each.text, jobs[each.job].mark): place for each, place in texts.items()}
        names = {source: f"templates/_{number}.tpl" for number, source in enumerate(sources)}
        files = {"Chart.yaml": _CHART, "templates/main.yaml": _MAIN, "templates/_functions.tpl": FUNCTIONS}
        for (text, mark), place in sources.items():
            try:
                files[names[text, mark]] = for_helm(text, self.spec.missing_key, mark)
            except ConfigError as error:
                raise place.error(f"the template fails: {error.what}", error.hint) from None
        given = {
            "parameters": [job.parameters for job in jobs],
            "texts": [(f"set/{names[each.text, jobs[each.job].mark]}", each.job) for each in texts],
        }
        with tempfile.TemporaryDirectory(prefix="cede-set-") as folder:
            scratch = Path(folder)
            (scratch / "set/templates").mkdir(parents=True)
            (scratch / "given.json").write_text(json.dumps(given))
            for name, content in files.items():
                (scratch / "set" / name).write_bytes(content.encode())
            arguments = ["template", "--set-file=given=given.json", "set", "./set"]
            outcome = self.helm().run(arguments, scratch, tool_environment(scratch))
        if not outcome.ok:
            raise _failure(outcome.complaint, list(sources.values()))
        found = re.findall(rb'^- "=(.*)"$', outcome.output, re.MULTILINE)
        return [base64.b64decode(each).decode(errors="replace") for each in found]


def _mapped(
    tree: Any, change: Callable[[str, tuple[str | int, ...]], str], path: tuple[str | int, ...] = ()
) -> Any:
    if isinstance(tree, dict):
        free = not _FREE_MAPS.isdisjoint(path)
        return {
            _mapped(key, change, path) if free else key: _mapped(value, change, (*path, key))
            for key, value in tree.items()
        }
    if isinstance(tree, list):
        return [_mapped(item, change, (*path, index)) for index, item in enumerate(tree)]
    return change(tree, path) if isinstance(tree, str) and "{{" in tree else tree


def _plain(text: str, job: Job) -> str | None:
    """A name that is no parameter stays as it is written."""

    def value(tag: re.Match[str]) -> str:
        found = job.parameters.get(tag[1].strip()) if tag[1].strip() else None
        return f"{job.mark}{found}{job.mark}" if isinstance(found, str) else tag[0]

    return _PLAIN.sub(value, text)


def _fields_only(text: str, job: Job) -> str | None:
    """Most Go templates only name parameters that are text, and need no process. None for any other."""
    pieces = _FIELD.split(text)
    values = [dig(job.parameters, *field.split(".")[1:]) for field in pieces[1::2]]
    if any("{{" in each or each.endswith("{") for each in pieces[::2]):
        return None
    pieces[1::2] = [f"{job.mark}{each}{job.mark}" for each in values]
    return "".join(pieces) if all(isinstance(each, str) for each in values) else None


def _failure(complaint: str, places: list[Place]) -> ConfigError:
    """Go's last words, without the chart that the user never wrote."""
    complaint = complaint.partition("Use --debug")[0].strip()
    file = re.search(r"/_(\d+)\.tpl", complaint)
    reason = re.split(r">:\s|\.(?:tpl|yaml)[:\d]*\):\s", complaint)[-1].strip()
    if missing := MISSING_KEY.search(complaint):
        reason = f'map has no entry for key "{missing[1]}"'
    place = places[int(file[1])] if file else replace(places[0], path=("spec",))
    return place.error(f"the template fails: {reason[:300]}")
