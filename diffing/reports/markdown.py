"""For a pull-request comment. Users' text appears only in code, where it can neither render nor mention."""

import re
from collections.abc import Iterable, Iterator

from cede.diffing.reports import wording
from cede.diffing.results import AppDiff, DiffReport, ObjectDiff
from cede.diffing.terminal import printable

COMMENT_LIMIT = 60_000  # In bytes. GitHub allows 65,536 characters, and a job may add a heading.
_LONGEST_VALUE = 300
_MOST_ROWS = 60
_ROOM_FOR_NOTICE = 200
_PREFIXES = {"added": "+", "removed": "-", "changed": "!", "kept": "#"}


def as_markdown(report: DiffReport, *, show_ignored: bool = False) -> str:
    apps = sorted(report.apps, key=lambda app: app.status == "Synced")
    summary = [
        f"- **{app.status}** {code(app.name)}{_at(app)}: {wording.tally(app) if not app.error else 'error'}\n"
        for app in apps
    ]
    details = (block for app in apps for block in _details(app, show_ignored, named=len(apps) > 1))
    return fitted(["### cede diff\n\n", *summary, *details], "cede diff")


def fitted(blocks: Iterable[str], command: str) -> str:
    """As many whole blocks as fit, and a notice of how many did not."""
    kept, left_out, room = [], 0, COMMENT_LIMIT - _ROOM_FOR_NOTICE
    for block in blocks:
        if (size := len(block.encode())) <= room:
            kept.append(block)
            room -= size
        else:
            left_out += 1
    if left_out:
        more = wording.plural(left_out, "more part")
        kept.append(f"\n**Cut to fit a comment:** {more} not shown. `{command}` shows all.\n")
    return "".join(kept)


def code(text: str) -> str:
    ticks = "`" * (_longest_run(text) + 1)
    padding = " " if "`" in text else ""
    return f"{ticks}{padding}{printable(text)}{padding}{ticks}"


def fenced(lines: Iterable[str], language: str = "text") -> str:
    body = "\n".join(printable(line) for text in lines for line in text.split("\n"))
    fence = "`" * max(3, _longest_run(body) + 1)
    return f"\n{fence}{language}\n{body}\n{fence}\n"


def _at(app: AppDiff) -> str:
    return f" at {code(wording.short_revision(app.revision))}" if app.revision else ""


def _details(app: AppDiff, show_ignored: bool, *, named: bool) -> Iterator[str]:
    notices = [app.error] if app.error else wording.notices(app, show_ignored)
    shown = wording.worth_showing(app, show_ignored)
    if named and (notices or shown):
        yield f"\n#### {code(app.name)}\n"
    if notices:
        yield fenced(notices)
    yield from (_object(diff, show_ignored) for diff in shown)


def _object(diff: ObjectDiff, show_ignored: bool) -> str:
    rows = list(wording.rows(diff, show_ignored))
    lines = [f"# {line}" for remark in wording.remarks(diff) for line in remark.split("\n")]
    lines += [
        f"{_PREFIXES[row.kind]} {row.path}: {wording.values(row, _LONGEST_VALUE)}  [{row.why}]"
        for row in rows[:_MOST_ROWS]
    ]
    if rows[_MOST_ROWS:]:
        lines.append(f"# cut: {len(rows) - _MOST_ROWS} more")
    action = "in sync" if diff.in_sync else diff.action
    return f"\n**{action}** {code(str(diff.key))}\n" + (fenced(lines, "diff") if lines else "")


def _longest_run(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)
