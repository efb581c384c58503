"""A folder of plain manifests."""

from collections.abc import Iterator

from cede.agent.sources.objects import object_id
from cede.agent.sources.parsed import FolderCache, ParsedFile
from cede.agent.sources.snapshot import Found, Kind, Snapshot
from cede.config.apps.source import Directory
from cede.config.errors import SourceError
from cede.config.files.reading import Parsed, read_manifests
from cede.config.globs import glob_matches

MAX_TOTAL_BYTES = 256 * 2**20

_EXTENSIONS = (".yaml", ".yml", ".json", ".jsonnet")


def render_directory(snapshot: Snapshot, folder: Found, options: Directory, cache: FolderCache) -> Parsed:
    result, size = Parsed([], []), 0
    for candidate in _candidates(snapshot, folder, options):
        if not (options.disable_extension_filter or candidate.path.endswith(_EXTENSIONS)):
            if candidate.path.lower().endswith(_EXTENSIONS):
                result.warnings.append(f"{candidate.path}: skipped, because its extension is not lower case")
        elif not (file := _followed(snapshot, candidate)).is_folder:
            parsed = _parse(snapshot, file, cache)
            if (size := size + parsed.size) > MAX_TOTAL_BYTES:
                what = f"the manifests come to more than {MAX_TOTAL_BYTES // 2**20} MiB"
                raise SourceError(what, where=folder.path or snapshot.label, hint="Split the app.")
            result.documents.extend(parsed.documents)
            result.warnings.extend(parsed.warnings)
    cache.save()
    if not result.documents:
        result.warnings.append(_why_empty(snapshot, folder, options))
    return result


def _candidates(snapshot: Snapshot, folder: Found, options: Directory) -> Iterator[Found]:
    for found in snapshot.walk(folder.path) if options.recurse else snapshot.children(folder.path):
        if found.is_folder or found.path.rpartition("/")[2].startswith(".argocd-source"):
            continue
        name = found.path[len(folder.path) :].lstrip("/")
        included = not options.include or glob_matches(options.include, name)
        if included and not (options.exclude and glob_matches(options.exclude, name)):
            yield found


def _followed(snapshot: Snapshot, file: Found) -> Found:
    target = snapshot.find(file.path) if file.entry.kind is Kind.LINK else file
    if target is None:  # Skipping it would have its objects pruned.
        raise SourceError("the symbolic link points to nothing", where=file.path, hint="Mend or remove it.")
    return target


def _parse(snapshot: Snapshot, file: Found, cache: FolderCache) -> ParsedFile:
    if file.path.endswith(".jsonnet"):
        hint = "Render it in CI and commit the result, or leave it out with `directory.exclude`."
        raise SourceError("cede does not support Jsonnet", where=file.path, hint=hint)
    data = None if file.entry.id else snapshot.read(file)
    blob = file.entry.id if data is None else object_id("blob", data)
    if known := cache.get(file.path, blob):
        return known
    data = snapshot.read(file) if data is None else data
    name = file.path.encode(errors="replace").decode()  # Git allows names that are not UTF-8.
    read = read_manifests(data, name, lenient=True)
    return cache.put(file.path, blob, ParsedFile(len(data), read.documents, read.warnings))


def _why_empty(snapshot: Snapshot, folder: Found, options: Directory) -> str:
    message = f"{folder.path or snapshot.label}: holds no manifests"
    if not options.recurse and any(child.is_folder for child in snapshot.children(folder.path)):
        return f"{message}; its subfolders are read only with `directory.recurse`"
    if options.include or options.exclude:
        return f"{message} that pass `directory.include` and `directory.exclude`"
    return message
