"""From a Rollout's reference to analysis templates, to the metrics that a run measures."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from cede.config.analysis.arguments import (
    Argument,
    Hashes,
    Lookup,
    Missing,
    SecretKey,
    read_secret,
    substitute,
    value_of,
)
from cede.config.analysis.metrics import KEPT_MEASUREMENTS, Metric, read_metric
from cede.config.files.place import Block, Metadata, Place
from cede.config.manifest import Manifest, ObjectKey, Origin, dig

__all__ = ["Hashes", "Lookup", "Missing", "Plan", "check_analysis", "plan_analysis"]

_MOST_KEPT = 100  # Measurements are stored on the Rollout, whose size is limited.
_STAND_IN = "1"  # For what is known only at run time. It fits any field.


@dataclass(frozen=True)
class Plan:
    """All that a run needs. It may come from templates, or be built by another front end."""

    metrics: tuple[Metric, ...]
    secrets: tuple[str, ...] = field(default=(), repr=False)  # To be masked wherever they turn up.
    job_metadata: dict[str, Any] = field(default_factory=dict)


class _TemplateRef(Block, frozen=True):
    template_name: str
    cluster_scope: bool = False


class _Selection(Block, frozen=True):
    metric_name: str
    limit: int = KEPT_MEASUREMENTS


class _Part(Block, frozen=True):
    templates: tuple[_TemplateRef, ...] = ()
    args: tuple[Argument, ...] = ()
    dry_run: tuple[_Selection, ...] = ()
    measurement_retention: tuple[_Selection, ...] = ()


class _Template(_Part, frozen=True):
    metrics: tuple[dict[str, Any], ...] = ()


class _Reference(_Part, frozen=True):
    analysis_run_metadata: Metadata = Metadata()
    starting_step: int = 0  # The engine's business.


def plan_analysis(rollout: Manifest, reference: Manifest, hashes: Hashes, lookup: Lookup) -> Plan:
    namespace = ObjectKey.of(rollout).namespace

    def resolve(argument: Argument, place: Place) -> tuple[str, bool]:
        value = value_of(argument, rollout, hashes, place)
        return (value, False) if isinstance(value, str) else (read_secret(value, namespace, lookup), True)

    return _plan(rollout, reference, lookup, resolve)


def check_analysis(rollout: Manifest, reference: Manifest, lookup: Lookup) -> Plan:
    """Raise ConfigError for whatever would keep this analysis from running. No Secret is read."""

    def resolve(argument: Argument, place: Place) -> tuple[str, bool]:
        try:
            value = value_of(argument, rollout, Hashes(_STAND_IN, _STAND_IN), place)
        except Missing:
            value = _STAND_IN
        return _STAND_IN if isinstance(value, SecretKey) else value, False

    return _plan(rollout, reference, lookup, resolve)


def _plan(
    rollout: Manifest,
    written: Manifest,
    lookup: Lookup,
    resolve: Callable[[Argument, Place], tuple[str, bool]],
) -> Plan:
    key = ObjectKey.of(rollout)
    place = Place(Origin(str(key))).at("analysis")
    reference = place.convert(written, _Reference)
    templates = list(_templates(reference, key.namespace, lookup, set()))
    arguments = {name: resolve(each, place) for name, each in _arguments(reference, templates).items()}
    values = {name: value for name, (value, _) in arguments.items()}
    metrics: dict[str, Metric] = {}
    for template, origin in templates:
        for index, each in enumerate(template.metrics):
            at = origin.at("metrics", index)
            # The name is stored and shown, so it keeps any secret's placeholder.
            public = {
                name: f"{{{{args.{name}}}}}" if secret else x for name, (x, secret) in arguments.items()
            }
            name = substitute(each.get("name"), public, at.at("name"))
            metric = read_metric(substitute(each, values, at) | {"name": name}, at)
            if metrics.setdefault(metric.name, metric) is not metric:
                raise at.error(f"there are two metrics named {metric.name}", "Rename one.")
            if metric.count is None and _is_waited_for(rollout, written):
                hint = "Give it a `count`, or use it as background analysis."
                raise at.error(f"the metric {metric.name} never ends, so {key} would wait for ever", hint)
    if not metrics:
        raise place.error("there is no metric to measure", "Name a template that has `metrics`.")
    _apply_selections(metrics, [*templates, (reference, place)])
    metadata = reference.analysis_run_metadata
    return Plan(
        tuple(metrics.values()),
        tuple(value for value, secret in arguments.values() if secret),
        {"labels": metadata.labels, "annotations": metadata.annotations},
    )


def _templates(
    part: _Part, namespace: str, lookup: Lookup, seen: set[ObjectKey]
) -> Iterator[tuple[_Template, Place]]:
    """Each once, however often and by whom it is included."""
    for each in part.templates:
        kind, scope = (
            ("ClusterAnalysisTemplate", "") if each.cluster_scope else ("AnalysisTemplate", namespace)
        )
        key = ObjectKey("argoproj.io", kind, scope, each.template_name)
        if key not in seen:
            seen.add(key)
            manifest = lookup(key)
            if manifest is None:
                raise Missing("it does not exist", where=key, hint="Add it, or correct `templateName`.")
            place = Place(Origin(str(key))).at("spec")
            template = place.convert(manifest.get("spec"), _Template)
            yield template, place
            yield from _templates(template, namespace, lookup, seen)


def _arguments(reference: _Reference, templates: list[tuple[_Template, Place]]) -> dict[str, Argument]:
    supplied = {argument.name: argument for argument in reference.args if argument.is_set}
    declared: dict[str, Argument] = {}
    for template, place in templates:
        for argument in template.args:
            known = declared.setdefault(argument.name, argument)
            if not known.is_set:
                declared[argument.name] = argument
            elif argument.is_set and argument != known:
                raise place.at("args").error(f"another template gives {argument.name} a different value")
    return {name: supplied.get(name, argument) for name, argument in declared.items()}


def _apply_selections(metrics: dict[str, Metric], parts: Sequence[tuple[_Part, Place]]) -> None:
    def selected(selection: _Selection, place: Place) -> list[str]:
        try:
            names = [name for name in metrics if re.search(selection.metric_name, name)]
        except re.error:
            raise place.error(f"{selection.metric_name!r} is not a regular expression") from None
        if not names:
            raise place.error(
                f"{selection.metric_name!r} matches no metric", f"Metrics: {', '.join(metrics)}."
            )
        return names

    for part, place in parts:
        for selection in part.dry_run:
            for name in selected(selection, place.at("dryRun")):
                metrics[name] = replace(metrics[name], dry_run=True)
        for selection in part.measurement_retention:
            for name in selected(selection, place.at("measurementRetention")):
                metrics[name] = replace(metrics[name], kept=min(max(selection.limit, 1), _MOST_KEPT))


def _is_waited_for(rollout: Manifest, reference: Manifest) -> bool:
    strategy = dig(rollout, "spec", "strategy")
    inline = [dig(step, "analysis") for step in dig(strategy, "canary", "steps", default=[])]
    inline += [dig(strategy, "blueGreen", f"{when}PromotionAnalysis") for when in ("pre", "post")]
    return reference in inline
