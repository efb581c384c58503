"""An app's diff in the words of `cede diff`, so that the page need not have words of its own."""

from typing import Any

from msgspec import UNSET

from cede.config.files.yaml_writing import dump_yaml
from cede.diffing.reports import wording
from cede.diffing.reports.unified import patch_lines
from cede.diffing.results import Action, AppDiff, ObjectDiff, Result

_OBJECTS, _LINES, _CHARACTERS = 100, 200, 4000  # The whole diff has a path of its own.


class FieldRow(Result, frozen=True, kw_only=True):
    path: str
    kept: bool  # A sync leaves it as it is.
    live: str | None  # As YAML.
    git: str | None
    why: str


class Difference(Result, frozen=True, kw_only=True):
    object: str
    action: Action
    origin: str
    remarks: tuple[str, ...]
    rows: tuple[FieldRow, ...]
    patch: tuple[str, ...]  # Of an object that comes or goes as a whole.


class HiddenEdit(FieldRow, frozen=True, kw_only=True):
    object: str


class Differences(Result, frozen=True, kw_only=True):
    summary: str
    objects: tuple[Difference, ...]
    more_objects: int
    hidden_edits: tuple[HiddenEdit, ...]


def differences(diff: AppDiff) -> Differences:
    shown = wording.worth_showing(diff, show_ignored=False)
    hidden = (
        HiddenEdit(
            object=str(each.key),
            path=change.path,
            kept=True,
            live=_yaml(change.live),
            git=_yaml(change.desired),
            why=change.by,
        )
        for each in diff.objects
        for change in each.kept
        if change.hides_git_edit
    )
    return Differences(
        summary=wording.tally(diff),
        objects=tuple(map(_difference, shown[:_OBJECTS])),
        more_objects=len(shown[_OBJECTS:]),
        hidden_edits=tuple(hidden),
    )


def _difference(diff: ObjectDiff) -> Difference:
    rows = list(wording.rows(diff, show_ignored=False))
    patch = [] if rows else list(patch_lines(diff))[3:]
    cut = len(rows[_LINES:]) + len(patch[_LINES:])
    return Difference(
        object=str(diff.key),
        action=diff.action,
        origin=diff.origin,
        remarks=(*wording.remarks(diff), *([f"{cut} more lines are in `cede diff`"] if cut else [])),
        rows=tuple(
            FieldRow(path=x.path, kept=x.kind == "kept", live=_yaml(x.before), git=_yaml(x.after), why=x.why)
            for x in rows[:_LINES]
        ),
        patch=tuple(map(_shortened, patch[:_LINES])),
    )


def _yaml(value: Any) -> str | None:
    return None if value is UNSET else _shortened(dump_yaml(value).rstrip())


def _shortened(text: str) -> str:
    return text if len(text) <= _CHARACTERS else text[:_CHARACTERS] + "…"
