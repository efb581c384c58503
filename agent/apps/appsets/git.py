"""The Git generator: one set of parameters for each folder, or for each object in each file."""

import posixpath
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from cede.agent.sources.common.snapshot import Snapshot
from cede.config.appsets.parameters import Parameters, flattened, of_path
from cede.config.appsets.spec import Git, Pattern
from cede.config.errors import ConfigError
from cede.config.files.reading import read_yaml
from cede.config.globs import glob_matches


def from_git(git: Git, snapshot: Snapshot, *, go: bool, new_globbing: bool) -> list[Parameters]:
    def chosen(patterns: tuple[Pattern, ...], exclude: bool) -> set[str]:
        written = [each.path for each in patterns if each.exclude == exclude]
        if git.directories:
            return {path for each in written for path in _folders(snapshot, "", each.split("/"))}
        return {path for each in written for path in _files(snapshot, each, new_globbing)}

    patterns, prefix = git.directories or git.files, git.path_param_prefix
    paths = chosen(patterns, exclude=False) - chosen(patterns, exclude=True)
    if git.directories:
        return [of_path(path, "", prefix, go=go) for path in sorted(paths, key=lambda x: x.split("/"))]
    return [
        (each if go else flattened(each))
        | of_path(posixpath.dirname(path) or ".", posixpath.basename(path), prefix, go=go)
        for path in sorted(paths)
        for each in _objects(snapshot, path)
    ]


def _folders(snapshot: Snapshot, start: str, pattern: list[str]) -> Iterator[str]:
    """Hidden folders are never found."""
    for each in snapshot.children(start):
        name = posixpath.basename(each.path)
        if each.is_folder and not name.startswith(".") and _wildcard(pattern[0], name):
            yield from _folders(snapshot, each.path, pattern[1:]) if pattern[1:] else [each.path]


def _files(snapshot: Snapshot, pattern: str, new_globbing: bool) -> Iterator[str]:
    """By default as `git ls-files` matches: `*` crosses folders, and a folder stands for its files."""
    pattern = posixpath.normpath(pattern)
    start = snapshot.find(posixpath.dirname(re.split(r"[*?\[{]", pattern)[0]))
    for each in snapshot.walk(start.path) if start and start.is_folder else ():
        if new_globbing:
            matches = _by_segment(pattern.split("/"), each.path.split("/"))
        else:
            matches = _wildcard(pattern, each.path) or each.path.startswith(f"{pattern}/")
        if matches and not each.is_folder:
            yield each.path


def _wildcard(pattern: str, text: str) -> bool:
    return fnmatchcase(text, re.sub(r"\\(.)", r"[\1]", pattern.replace("[^", "[!")))


def _by_segment(pattern: list[str], names: list[str]) -> bool:
    reached = {0}
    for part in pattern:
        if part == "**":
            reached = set(range(min(reached, default=len(names) + 1), len(names) + 1))
        else:
            reached = {at + 1 for at in reached if at < len(names) and glob_matches(part, names[at])}
    return len(names) in reached


def _objects(snapshot: Snapshot, path: str) -> list[Parameters]:
    tree: Any = next(iter(read_yaml(snapshot.read_path(path) or b"", path, snapshot.budget)), {})
    objects = tree if isinstance(tree, list) else [tree]
    if not all(isinstance(each, dict) for each in objects):
        hint = "Mend the file, or leave it out with `exclude: true`."
        raise ConfigError("a Git generator needs a map here, or a list of maps", where=path, hint=hint)
    return objects
