"""Where an Application's manifests come from, and how they are rendered."""

import re
from typing import Any

import msgspec

from cede.config.files.place import Block, Place, merge_patch
from cede.config.globs import is_valid_glob
from cede.config.manifest import Origin

_FIXED_FIELDS = ("repoURL", "path", "chart", "targetRevision")
_RENDER_FIRST = "Render the manifests in CI and commit the result, or use Helm or Kustomize."


class JsonnetVariable(Block, frozen=True):
    name: str
    value: str = ""
    code: bool = False


class Jsonnet(Block, frozen=True):
    ext_vars: tuple[JsonnetVariable, ...] = ()
    tlas: tuple[JsonnetVariable, ...] = ()
    libs: tuple[str, ...] = ()  # From the repository's root.


class Directory(Block, frozen=True):
    recurse: bool = False
    include: str = ""
    exclude: str = ""
    disable_extension_filter: bool = False
    jsonnet: Jsonnet = Jsonnet()


class Replicas(Block, frozen=True):
    name: str
    count: int


class PatchTarget(Block, frozen=True):
    group: str = ""
    version: str = ""
    kind: str = ""
    name: str = ""
    namespace: str = ""
    label_selector: str = ""
    annotation_selector: str = ""


class Patch(Block, frozen=True):
    """`msgspec.to_builtins` gives it as a kustomization spells it."""

    path: str = ""
    patch: str = ""
    target: PatchTarget | None = None
    options: dict[str, Any] = {}


class Kustomize(Block, frozen=True):
    name_prefix: str = ""
    name_suffix: str = ""
    images: tuple[str, ...] = ()
    replicas: tuple[Replicas, ...] = ()
    common_labels: dict[str, str] = {}
    label_without_selector: bool = False
    label_include_templates: bool = False
    force_common_labels: bool = False
    common_annotations: dict[str, str] = {}
    force_common_annotations: bool = False
    common_annotations_envsubst: bool = False
    namespace: str = ""
    patches: tuple[Patch, ...] = ()
    components: tuple[str, ...] = ()
    ignore_missing_components: bool = False
    version: str = ""
    kube_version: str = ""
    api_versions: tuple[str, ...] = ()


class HelmParameter(Block, frozen=True):
    name: str
    value: str = ""
    force_string: bool = False


class HelmFileParameter(Block, frozen=True):
    name: str
    path: str


class Helm(Block, frozen=True):
    release_name: str = ""
    namespace: str = ""
    value_files: tuple[str, ...] = ()
    ignore_missing_value_files: bool = False
    values: str = ""
    values_object: dict[str, Any] | None = None  # Where present, `values` is discarded.
    parameters: tuple[HelmParameter, ...] = ()
    file_parameters: tuple[HelmFileParameter, ...] = ()
    skip_crds: bool = False
    skip_tests: bool = False
    skip_schema_validation: bool = False
    pass_credentials: bool = False
    kube_version: str = ""
    api_versions: tuple[str, ...] = ()
    version: str = ""


class Source(Block, frozen=True):
    """At most one renderer's block is set, and it forces that renderer. All-default blocks are None."""

    repo_url: str = msgspec.field(name="repoURL")
    path: str = ""  # Empty is the root, except that a source with `ref` and no path renders nothing.
    target_revision: str = "HEAD"  # For a chart, its version or a range.
    chart: str = ""
    ref: str = ""
    name: str = ""
    tag_prefix: str = ""
    directory: Directory | None = None
    kustomize: Kustomize | None = None
    helm: Helm | None = None


def parse_source(value: Any, place: Place) -> Source:
    fields = _without_refused_renderers(place.spelt(value, ("plugin", *_FIXED_FIELDS)), place)
    source = place.convert(fields, Source)
    if source.chart and not fields.get("targetRevision"):
        raise place.error("a chart needs `targetRevision`", "Give its version, or a range such as 1.*.")
    source = msgspec.structs.replace(
        source,
        repo_url=source.repo_url.strip(),
        target_revision=source.target_revision or "HEAD",
        directory=None if source.directory == Directory() else source.directory,
        kustomize=None if source.kustomize == Kustomize() else source.kustomize,
        helm=None if source.helm == Helm() else source.helm,
    )
    _check_location(source, place)
    _check_renderer(source, place)
    return source


def with_overrides(source: Source, patch: Any, where: object, notes: list[str]) -> Source:
    """The source with an `.argocd-source*.yaml` file laid over it as a JSON merge patch."""
    place = Place(Origin(str(where)), notes=notes, forgiving=True)
    fields = msgspec.json.decode(msgspec.json.encode(source)) | {"targetRevision": source.target_revision}
    patch = place.spelt(patch, _FIXED_FIELDS)
    for name in _FIXED_FIELDS:
        if name in patch and (patch.pop(name) or "") != fields.get(name, ""):
            place.at(name).note("has no effect: an override file cannot change this")
    return parse_source(merge_patch(fields, patch), place)


def source_notes(source: Source, place: Place) -> list[str]:
    notes = [
        f"{place.at(tool, 'version')}: has no effect: cede runs the one {tool} that is installed"
        for tool, block in (("helm", source.helm), ("kustomize", source.kustomize))
        if block and block.version
    ]
    if source.helm and source.helm.values and source.helm.values_object is not None:
        notes.append(f"{place.at('helm', 'values')}: has no effect, because `valuesObject` replaces it")
    if source.chart and source.path:
        notes.append(f"{place.at('path')}: has no effect, because `chart` is set")
    return notes


def _without_refused_renderers(fields: dict[str, Any], place: Place) -> dict[str, Any]:
    if fields.get("plugin") is not None:
        raise place.at("plugin").unsupported("config management plugins", _RENDER_FIRST)
    return {key: value for key, value in fields.items() if key != "plugin"}


def _check_location(source: Source, place: Place) -> None:
    for name, text in zip(
        _FIXED_FIELDS, (source.repo_url, source.path, source.chart, source.target_revision), strict=True
    ):
        if not text.isprintable():
            raise place.at(name).error("holds a line break or an invisible character")
    if not source.repo_url:
        raise place.error("`repoURL` is missing")
    if source.repo_url.startswith("oci://") and not source.chart:
        hint = "Use a Git repository, or name a Helm chart in `chart`."
        raise place.at("repoURL").unsupported("OCI artifacts as sources", hint)
    if not re.fullmatch(r"[a-zA-Z0-9_-]*", source.ref):
        raise place.at("ref").error("may hold only letters, digits, `_` and `-`")


def _check_renderer(source: Source, place: Place) -> None:
    blocks = {"directory": source.directory, "kustomize": source.kustomize, "helm": source.helm}
    given = [name for name, block in blocks.items() if block is not None]
    if len(given) > 1:
        raise place.error(f"`{given[0]}` and `{given[1]}` are both set", "A source has one renderer.")
    if source.chart and given not in ([], ["helm"]):
        raise place.at(given[0]).error("cannot be used with `chart`")
    if source.helm and source.helm.version in ("v2", "2"):
        raise place.at("helm", "version").unsupported("Helm 2")
    for name in ("include", "exclude"):
        if source.directory and not is_valid_glob(getattr(source.directory, name)):
            raise place.at("directory", name).error("not a valid glob", "Close each `[` and `{`.")
