"""One self-contained page. It has no script, and its policy lets nothing load."""

import re
from collections.abc import Iterator
from html import escape
from importlib import resources

from msgspec import UNSET

from cede.config.files.yaml_writing import dump_yaml
from cede.diffing.reports import wording
from cede.diffing.reports.unified import patch_lines
from cede.diffing.reports.wording import Row
from cede.diffing.results import AppDiff, DiffReport, ObjectDiff
from cede.diffing.terminal import printable

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>cede diff</title>
"""
_COLUMNS = "<tr><th>Field</th><th>Live</th><th>Git</th><th>Why</th></tr>"
_LINE_CLASSES = {"+": "added", "-": "removed", "@": "muted"}


def as_html(report: DiffReport, *, show_ignored: bool = False) -> str:
    style = (resources.files("cede.diffing.reports") / "report.css").read_text()
    apps = sorted(report.apps, key=lambda app: app.status == "Synced")
    body = "\n".join(part for app in apps for part in _app(app, show_ignored))
    return f"{_HEAD}<style>\n{style}</style>\n<main>\n<h1>cede diff</h1>\n{body}\n</main>\n</html>\n"


def _app(app: AppDiff, show_ignored: bool) -> Iterator[str]:
    yield f'<section><h2>{_text(app.name)} <span class="badge {app.status}">{app.status}</span></h2>'
    yield f'<p class="muted">{_text(app.source + wording.at(app.revision))}</p>'
    yield f'<p class="notice error">{_text(app.error)}</p>' if app.error else f"<p>{wording.tally(app)}</p>"
    yield from (f'<p class="notice">{_text(notice)}</p>' for notice in wording.notices(app, show_ignored))
    for diff in wording.worth_showing(app, show_ignored):
        yield from _object(diff, show_ignored)
    yield "</section>"


def _object(diff: ObjectDiff, show_ignored: bool) -> Iterator[str]:
    rows, remarks = list(wording.rows(diff, show_ignored)), wording.remarks(diff)
    badge = f'<span class="badge {diff.action}">{"in sync" if diff.in_sync else diff.action}</span>'
    title = f'{badge} <b>{_text(str(diff.key))}</b> <span class="muted">{_text(diff.origin)}</span>'
    yield f"<details{' open' if rows or remarks else ''}><summary>{title}</summary>"
    yield from (f'<p class="remark">{_text(remark)}</p>' for remark in remarks)
    if rows:
        yield f"<table>{_COLUMNS}{''.join(map(_row, rows))}</table>"
    else:
        lines = (
            f'<span class="{_LINE_CLASSES.get(line[0], "")}">{_text(line)}</span>'
            for line in list(patch_lines(diff))[3:]
        )
        yield '<pre class="patch">' + "\n".join(lines) + "</pre>" if diff.before or diff.after else ""
    yield "</details>"


def _row(row: Row) -> str:
    classes = ("", "") if row.kind == "kept" else ("removed", "added")
    cells = [
        f'<td data-label="{label}">'
        + ("" if value is UNSET else f'<pre class="{style}">{_text(dump_yaml(value).rstrip())}</pre>')
        + "</td>"
        for label, value, style in zip(("Live", "Git"), (row.before, row.after), classes, strict=True)
    ]
    path = "<wbr>".join(map(_text, re.split(r"(?=[.[])", row.path)))  # A line may break between steps.
    cells = [f"<td><code>{path}</code></td>", *cells, f'<td data-label="Why">{_text(row.why)}</td>']
    return f'<tr class="row-{row.kind}">{"".join(cells)}</tr>'


def _text(text: str) -> str:
    return escape(printable(text, keep_lines=True))
