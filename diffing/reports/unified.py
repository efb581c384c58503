"""As `diff -u` of each object's YAML, live first. What a patch has no place for goes in comments."""

import difflib
from collections.abc import Iterator

import msgspec

from cede.config.files.yaml_writing import dump_yaml
from cede.config.manifest import Manifest
from cede.diffing.reports import wording
from cede.diffing.reports.text import Line, painted
from cede.diffing.results import DiffReport, ObjectDiff


def as_unified(report: DiffReport, *, colour: bool = False, show_ignored: bool = False) -> str:
    lines: list[Line] = []
    for app in report.apps:
        lines += _comments([f"{wording.headline(app)}: {app.error or wording.tally(app)}"])
        for diff in wording.worth_showing(app, show_ignored):
            kept = [
                f"{row.path}: {wording.values(row)} [{row.why}]"
                for row in wording.rows(diff, show_ignored)
                if row.kind == "kept"
            ]
            lines += _comments([f"{diff.key}: {text}" for text in (*wording.remarks(diff), *kept)])
            lines += [
                ("#" if line.startswith(("---", "+++")) else line[0], line) for line in patch_lines(diff)
            ]
        lines += _comments(wording.notices(app, show_ignored))
    return painted(lines, colour)


def patch_lines(diff: ObjectDiff) -> Iterator[str]:
    name = "/".join(part for part in (diff.group, diff.kind, diff.namespace, diff.name) if part)
    old, new = (
        f"{side}/{name}" if version else "/dev/null"
        for side, version in (("live", diff.before), ("git", diff.after))
    )
    return difflib.unified_diff(_yaml(diff.before), _yaml(diff.after), old, new, lineterm="")


def _yaml(manifest: Manifest | None) -> list[str]:
    return dump_yaml(msgspec.to_builtins(manifest, order="sorted")).splitlines() if manifest else []


def _comments(texts: list[str]) -> list[Line]:
    return [("=", f"# {line}") for text in texts for line in text.split("\n")]
