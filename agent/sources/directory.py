"""A folder of plain manifests and Jsonnet."""

import posixpath
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import TYPE_CHECKING

from cede.agent.sources.common.job import Job
from cede.agent.sources.common.snapshot import Found, Kind, Snapshot
from cede.agent.sources.git.objects import object_id
from cede.agent.sources.parsed import FolderCache, ParsedFile
from cede.config.apps.source import Directory
from cede.config.errors import ConfigError, SourceError
from cede.config.files.reading import Parsed, read_manifests
from cede.config.files.skipped import Skipped
from cede.config.globs import glob_matches
from cede.config.manifest import ObjectKey

if TYPE_CHECKING:
    from cede.agent.sources.jsonnet.evaluating import Evaluator

_EXTENSIONS = (".yaml", ".yml", ".json", ".jsonnet")


class _JsonnetFiles(ExitStack):
    def __init__(self, job: Job, options: Directory, cache: FolderCache) -> None:
        super().__init__()
        self._job, self._options, self._cache = job, options, cache

    def parse(self, path: str, file: Found) -> Parsed:
        budget, blob = self._job.snapshot.budget, self._evaluator.inputs
        known, before = self._cache.get(path, blob), budget.spent
        if known and all(self._blob_at(each) == then for each, then in known.imports.items()):
            budget.spend(known.cost, _printable(path))
            return known.parsed
        parsed, tried = self._evaluator.evaluate(path, file)
        imports = {each: self._blob_at(each) for each in tried}  # The file itself is the first.
        return self._cache.put(path, blob, ParsedFile(budget.since(before), parsed, imports)).parsed

    def _blob_at(self, path: str) -> str:
        found = self._job.snapshot.find(path)
        if found is None or found.is_folder:
            return ""
        return found.entry.id or object_id("blob", self._job.snapshot.read(found))

    @cached_property
    def _evaluator(self) -> "Evaluator":
        from cede.agent.sources.jsonnet.evaluating import Evaluator

        return Evaluator(self._job, self._options.jsonnet, self)


def render_directory(job: Job, options: Directory, cache: FolderCache) -> Parsed:
    with _JsonnetFiles(job, options, cache) as jsonnet:
        return _render(job.snapshot, job.folder, options, cache, jsonnet)


def _render(
    snapshot: Snapshot, folder: Found, options: Directory, cache: FolderCache, jsonnet: _JsonnetFiles
) -> Parsed:
    result = Parsed()
    for candidate in _candidates(snapshot, folder, options):
        name = _printable(candidate.path)
        if not (options.disable_extension_filter or name.lower().endswith(_EXTENSIONS)):
            if candidate.entry.kind is Kind.LINK:  # Perhaps to a folder that used to be here.
                result.skipped.append(Skipped(name, frozenset()))
        elif not _is_read(candidate.path[len(folder.path) :].lstrip("/"), options):
            result.warnings.append(f"{name}: skipped, because its extension is not lower case")
            result.skipped.append(Skipped(name, _names_in(snapshot, candidate, cache)))
        elif (file := _followed(snapshot, candidate)).is_folder:
            result.skipped.append(Skipped(name))
        elif name.endswith(".jsonnet"):
            result.extend(jsonnet.parse(candidate.path, file))
        else:
            result.extend(_parse(snapshot, file, cache))
    cache.save()
    if not result.documents:
        result.warnings.append(_why_empty(snapshot, folder, options))
    return result


def _candidates(snapshot: Snapshot, folder: Found, options: Directory) -> Iterator[Found]:
    for found in snapshot.walk(folder.path) if options.recurse else snapshot.children(folder.path):
        if found.is_folder or found.path.rpartition("/")[2].startswith(".argocd-source"):
            continue
        name = found.path[len(folder.path) :].lstrip("/")
        stem, extension = posixpath.splitext(name)
        if _is_selected(name, options) or (
            _is_selected(stem + extension.lower(), options) and not _matches(options.exclude, name)
        ):
            yield found


def _is_selected(name: str, options: Directory) -> bool:
    return (not options.include or _matches(options.include, name)) and not _matches(options.exclude, name)


def _matches(pattern: str, name: str) -> bool:
    return bool(pattern) and glob_matches(pattern, name)


def _is_read(name: str, options: Directory) -> bool:
    return (options.disable_extension_filter or name.endswith(_EXTENSIONS)) and _is_selected(name, options)


def _names_in(snapshot: Snapshot, file: Found, cache: FolderCache) -> frozenset[tuple[str, str]] | None:
    with suppress(ConfigError, SourceError):
        documents = _parse(snapshot, _followed(snapshot, file), cache).documents
        keys = (ObjectKey.of(each.manifest) for each in documents)
        return frozenset((key.kind, key.name) for key in keys) or None
    return None


def _printable(path: str) -> str:
    return path.encode(errors="replace").decode()  # Git allows names that are not UTF-8.


def _followed(snapshot: Snapshot, file: Found) -> Found:
    target = snapshot.find(file.path) if file.entry.kind is Kind.LINK else file
    if target is None:  # Skipping it would have its objects pruned.
        raise SourceError("the symbolic link points to nothing", where=file.path, hint="Mend or remove it.")
    return target


def _parse(snapshot: Snapshot, file: Found, cache: FolderCache) -> Parsed:
    data = None if file.entry.id else snapshot.read(file)
    blob = file.entry.id if data is None else object_id("blob", data)
    name, before = _printable(file.path), snapshot.budget.spent
    if known := cache.get(file.path, blob):
        snapshot.budget.spend(known.cost, name)
        return known.parsed
    data = snapshot.read(file) if data is None else data
    parsed = read_manifests(data, name, lenient=True, budget=snapshot.budget)
    return cache.put(file.path, blob, ParsedFile(snapshot.budget.since(before), parsed)).parsed


def _why_empty(snapshot: Snapshot, folder: Found, options: Directory) -> str:
    message = f"{folder.path or snapshot.label}: holds no manifests"
    if not options.recurse and any(child.is_folder for child in snapshot.children(folder.path)):
        return f"{message}; its subfolders are read only with `directory.recurse`"
    if options.include or options.exclude:
        return f"{message} that pass `directory.include` and `directory.exclude`"
    return message
