"""For a terminal: the summary first, then each change by its path."""

import difflib
from collections.abc import Iterator

from msgspec import UNSET

from cede.config.files.yaml_writing import dump_yaml
from cede.diffing.reports import wording
from cede.diffing.reports.wording import Row
from cede.diffing.results import AppDiff, DiffReport, ObjectDiff, Status
from cede.diffing.terminal import printable

_WIDE = 72  # A value longer than this gets lines of its own.
_COLOURS = {"+": "32", "-": "31", "~": "33", "±": "35", "!": "1;31", "=": "2", "@": "36", "#": "1"}
_ROW_SIGNS = {"added": "+", "removed": "-", "changed": "~", "kept": "="}
_STATUS_SIGNS = {Status.SYNCED: "+", Status.OUT_OF_SYNC: "~", Status.UNKNOWN: "!"}

Line = tuple[str, str]  # The sign that decides its colour, and its text.


def as_text(report: DiffReport, *, colour: bool = False, show_ignored: bool = False) -> str:
    lines: list[Line] = []
    for app in report.apps:
        lines.append(
            (
                _STATUS_SIGNS[app.status],
                wording.headline(app) + ("" if app.error else f": {wording.tally(app)}"),
            )
        )
    for app in report.apps:
        details = list(_app(app, show_ignored))
        lines += [("", ""), ("#", f"== {app.name} ==")] if details and len(report.apps) > 1 else []
        lines += details
    return painted(lines, colour)


def painted(lines: list[Line], colour: bool) -> str:
    def paint(sign: str, text: str) -> str:
        return f"\x1b[{_COLOURS[sign]}m{text}\x1b[0m" if colour and sign in _COLOURS else text

    return "".join(paint(sign, printable(text)) + "\n" for sign, text in lines)


def _app(app: AppDiff, show_ignored: bool) -> Iterator[Line]:
    for diff in wording.worth_showing(app, show_ignored):
        yield "", ""
        yield from _object(diff, show_ignored)
    if notices := wording.notices(app, show_ignored):
        yield "", ""
        yield from (("~", line) for notice in notices for line in notice.split("\n"))


def _object(diff: ObjectDiff, show_ignored: bool) -> Iterator[Line]:
    sign = wording.SIGNS.get(diff.action, "=")
    yield sign, f"{sign} {diff.key}" + (f"  ({diff.origin})" if diff.origin else "")
    yield from (("@", f"    {line}") for remark in wording.remarks(diff) for line in remark.split("\n"))
    for row in wording.rows(diff, show_ignored):
        yield from _row(row)


def _row(row: Row) -> Iterator[Line]:
    sign = _ROW_SIGNS[row.kind]
    if row.kind == "kept" or max(len(wording.value(row.before)), len(wording.value(row.after))) <= _WIDE:
        yield sign, f"    {sign} {row.path}: {wording.values(row, _WIDE)}  [{row.why}]"
        return
    yield sign, f"    {sign} {row.path}  [{row.why}]"
    old, new = (_lines(value) for value in (row.before, row.after))
    for line in list(difflib.unified_diff(old, new, n=2, lineterm=""))[2:]:
        if not line.startswith("@@"):
            yield line[0], f"        {line[0]} {line[1:]}"


def _lines(value: object) -> list[str]:
    if value is UNSET:
        return []
    return value.split("\n") if isinstance(value, str) else dump_yaml(value).splitlines()
