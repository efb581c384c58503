"""Everything that bears on one field: its versions, its owners, and what keeps it from Git's value."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from msgspec import UNSET

from cede.config.errors import ConfigError
from cede.diffing import trees
from cede.diffing.changes import change_at
from cede.diffing.fieldsets import Position
from cede.diffing.holders import Holders
from cede.diffing.normalising import comparable
from cede.diffing.ownership import Owner
from cede.diffing.reports.wording import why
from cede.diffing.results import Action, Cause, Change, ObjectDiff, Result
from cede.diffing.trees import ABSENT, Keyed, Path
from cede.diffing.versions import Versions

_STEP = re.compile(r'\.?(?:\[(?P<quoted>"(?:[^"\\]|\\.)*")\]|\[(?P<item>[^\]]*)\]|(?P<name>[^.\[]+))')


class FieldOwner(Result, frozen=True, kw_only=True):
    manager: str
    operation: str
    since: str  # Its last write to any field: the server keeps one time for each manager.
    holds: str = ""  # The whole value that the field is part of, where it has no owner of its own.


class Explanation(Result, frozen=True, kw_only=True):
    path: str
    git: Any = UNSET
    written_at: str = ""
    base: Any = UNSET
    live: Any = UNSET
    owners: tuple[FieldOwner, ...] = ()
    covered_by: str = ""
    verdict: str
    release: str = ""


class Explainer:
    def __init__(
        self,
        versions: Versions,
        diff: ObjectDiff,
        rules: Mapping[str, str],
        locate: Callable[[Position], str],
    ) -> None:
        """`rules` has the label of the rule that matches each path. `locate` gives a file and line in Git."""
        self._versions, self._diff, self._rules, self._locate = versions, diff, rules, locate
        self._live, self._git, self._base = trees.align(
            *map(comparable, (versions.live, versions.git, versions.base))
        )
        self._holders = Holders(versions.live, self._live, versions.owners)

    def all_differences(self) -> list[Explanation]:
        found = (self._resolve(change.path) for change in (*self._diff.changes, *self._diff.kept))
        return [self._explain(path) for path in dict.fromkeys(found) if path]

    def field(self, text: str) -> Explanation:
        if path := self._resolve(text):
            return self._explain(path)
        hint = "Write it as the diff does, such as spec.http[name=primary].timeout, or as a JSON pointer."
        raise ConfigError(
            f"neither Git nor the cluster has the field {text}", where=self._diff.key, hint=hint
        )

    def _explain(self, path: Path) -> Explanation:
        versions = self._versions
        values = change_at(
            path,
            Cause.GIT,
            "",
            (self._base, self._live, self._git),
            (versions.live, versions.git, versions.base),
        )
        in_git = trees.get(self._git, path) is not ABSENT
        covered_by, verdict, release = self._judge(values.path)
        return Explanation(
            path=values.path,
            git=values.desired,
            written_at=self._locate(trees.position_at(self._git, path)) if in_git else "",
            base=values.base,
            live=values.live,
            owners=tuple(self._owner(owner, path) for owner in self._holders.of(path)),
            covered_by=covered_by,
            verdict=verdict,
            release=release,
        )

    def _owner(self, owner: Owner, path: Path) -> FieldOwner:
        around = [path[:depth] for depth in range(len(path)) if owner in self._holders.at(path[:depth])]
        whole = trees.show(around[-1]) if owner in self._holders.around(path) else ""
        operation = f"{owner.operation} of {owner.subresource}" if owner.subresource else owner.operation
        return FieldOwner(manager=owner.manager, operation=operation, since=owner.time, holds=whole)

    def _judge(self, path: str) -> tuple[str, str, str]:
        """What covers the field, how it stands, and what would give it Git's value."""
        diff = self._diff
        if diff.action == Action.ERROR:
            return "", f"The object cannot be applied: {diff.note}", ""
        if change := _touching(path, diff.changes):
            return "", f"It is out of sync: {why(change)}.", "Run `cede sync`."
        if change := _touching(path, diff.kept):
            return _held_back(change, diff)
        if rule := next((label for covered, label in self._rules.items() if _overlap(covered, path)), ""):
            return (
                rule,
                "It is in sync, but a Git edit to it would be hidden.",
                f"Remove or narrow the rule at {rule}.",
            )
        if diff.stale_managers:
            verdict = f"It is in sync, but {', '.join(diff.stale_managers)} still owns the route's fields."
            return "", verdict, "Run `cede sync`, which takes them back."
        return "", "It is in sync: a sync would leave it as it is.", ""

    def _resolve(self, text: str) -> Path:
        for tree in (self._live, self._git, self._base):
            path: list[Any] = []
            for step in _steps(text):
                key = _key_in(tree, step)
                if key is None:
                    break
                path.append(key)
                tree = tree[key]
                if isinstance(tree, list):
                    return tuple(path)  # A list of plain values is one field.
            else:
                return tuple(path)
        return ()


def _held_back(change: Change, diff: ObjectDiff) -> tuple[str, str, str]:
    if change.cause == Cause.ADDED:
        return (
            "",
            f"It was added by {change.by}, and a sync leaves it.",
            "Remove it by hand, or add it to Git.",
        )
    if change.cause == Cause.IGNORED:
        hidden = "a Git edit to it is hidden" if change.hides_git_edit else "a sync leaves its live value"
        if change.by.startswith("scaled by"):
            return (
                change.by,
                f"It is {change.by}, so {hidden}.",
                "Remove what scales it, or drop `replicas` from Git.",
            )
        return (
            change.by,
            f"An ignore rule covers it, so {hidden}.",
            f"Remove or narrow the rule at {change.by}.",
        )
    if diff.loans:
        namespace, _, name = diff.loans[0].rollout.partition("/")
        release = f"The rollout's end: `cede rollout promote {name} -n {namespace}`, or `abort`."
        return (
            f"a loan to the rollout {diff.loans[0].rollout}",
            "It is on loan. Git's other edits to the object still sync.",
            release,
        )
    verdict = "The rollout sets it: pins and a canary weight of 0 outlast the hand-back."
    return f"the rollout {change.by}", verdict, "Have the Rollout stop naming this object."


def _touching(path: str, changes: Iterable[Change]) -> Change | None:
    return next((change for change in changes if _overlap(change.path, path)), None)


def _overlap(one: str, other: str) -> bool:
    short, long = sorted((one, other), key=len)
    return long.startswith(short) and long[len(short) : len(short) + 1] in ("", ".", "[")


def _steps(text: str) -> list[str]:
    if text.startswith("/"):
        return [token.replace("~1", "/").replace("~0", "~") for token in text.split("/")[1:]]
    return [
        _unquoted(found["quoted"]) if found["quoted"] else found["name"] or found["item"]
        for found in _STEP.finditer(text)
    ]


def _unquoted(text: str) -> str:
    try:
        return str(json.loads(text))
    except ValueError:
        return text[1:-1]


def _key_in(tree: Any, step: str) -> Any:
    if not isinstance(tree, Keyed):
        return step if isinstance(tree, dict) and step in tree else None
    named = [item for item in tree if step in (item.label, item.label.partition("=")[2])]
    return (
        named[0] if named else list(tree)[int(step)] if step.isdecimal() and int(step) < len(tree) else None
    )
