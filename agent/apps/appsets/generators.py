"""From generators to parameters.

A matrix makes a copy of its second generator for each result of its first. Copies are run together, so that
the number of Helm processes depends on the set's shape and not on how many apps it has.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from cede.agent.apps.appsets.git import from_git
from cede.agent.apps.appsets.templates import Job, Templates
from cede.agent.apps.workspace import Workspace
from cede.agent.sources.common.snapshot import Snapshot
from cede.config.apps.application import Application
from cede.config.appsets import parameters
from cede.config.appsets.go_text import fields_in
from cede.config.appsets.parameters import Parameters, flattened
from cede.config.appsets.spec import Clusters, Generator, Git, List, Matrix, Merge, Plugin, parse_generator
from cede.config.files.place import Place
from cede.config.files.reading import read_yaml
from cede.config.manifest import dig

_MOST_RESULTS = 10_000
_VALUED = ("git", "clusters", "plugin")
_CLUSTER_LABEL = "argocd.argoproj.io/secret-type"

Rows = list[Parameters]


class _Cell(NamedTuple):
    copy: int
    first: Parameters
    second: dict[str, Any]  # The generator, as written.


@dataclass
class Generators:
    workspace: Workspace
    app: Application
    templates: Templates
    snapshot: Callable[[Git, Place], Snapshot]
    volatile: bool = False  # Something was read that can change without a commit.
    asked_plugin: bool = False

    @property
    def go(self) -> bool:
        return self.templates.spec.go_template

    def run(self, copies: Sequence[dict[str, Any]], place: Place) -> list[Rows]:
        if not copies:
            return []
        parsed = [parse_generator(each, place) for each in copies]
        generators, at = [each[0] for each in parsed], parsed[0][2]
        if isinstance(generators[0], Merge):
            results = self._merge(cast(list[Merge], generators), at)
        elif isinstance(generators[0], Matrix):
            results = self._matrix(cast(list[Matrix], generators), at)
        else:
            results = self._leaves(generators, at)
        if sum(map(len, results)) > _MOST_RESULTS:
            raise at.error(f"it gives more than {_MOST_RESULTS} results", "Split the set.")
        return [
            [row for row in rows if selector.is_empty or selector.matches(flattened(row))]
            for (_, selector, _), rows in zip(parsed, results, strict=True)
        ]

    def _leaves(self, generators: list[Generator], place: Place) -> list[Rows]:
        results = [self._leaf(each, place) for each in generators]
        jobs = [
            Job(getattr(generator, "values", {}), row, place.at("values"))
            for generator, rows in zip(generators, results, strict=True)
            for row in rows
        ]
        for job, values in zip(jobs, self.templates.fill(jobs), strict=True):
            job.parameters.update({"values": values} if self.go and values else flattened(values, "values."))
        return [
            [{"clusters": rows}] if isinstance(generator, Clusters) and generator.flat_list else rows
            for generator, rows in zip(generators, results, strict=True)
        ]

    def _leaf(self, generator: Generator, place: Place) -> Rows:
        match generator:
            case Git():
                settings = self.workspace.settings_object("ConfigMap", "argocd-cmd-params-cm")
                new = dig(settings, "data", "applicationsetcontroller.enable.new.git.file.globbing") == "true"
                return from_git(generator, self.snapshot(generator, place), go=self.go, new_globbing=new)
            case Clusters():
                self.volatile = True
                return self._clusters(generator)
            case Plugin():
                from cede.agent.apps.appsets.plugin import from_plugin  # HTTP is slow to import.

                self.volatile = self.asked_plugin = True
                return from_plugin(generator, place, self.workspace, self.app, go=self.go)
        return self._list(cast(List, generator), place)

    def _list(self, generator: List, place: Place) -> Rows:
        at, elements = place.at("elementsYaml"), enumerate(generator.elements)
        rows = [parameters.of_element(each, place.at("elements", n), go=self.go) for n, each in elements]
        written = next(iter(read_yaml(generator.elements_yaml.encode(), str(at))), None)
        return [dict(each) for each in (*rows, *map(at.mapping, at.sequence(written)))]

    def _clusters(self, generator: Clusters) -> Rows:
        rows = []
        for each in sorted(self.workspace.clusters(), key=lambda each: (not each.origin, each.name)):
            # Without a Secret, cede's own cluster has no labels, and any selector leaves it out.
            has_secret = _CLUSTER_LABEL in each.labels
            if generator.selector.is_empty or (has_secret and generator.selector.matches(each.labels)):
                row: Parameters = {"name": each.name, "server": each.server, "project": each.project}
                row["nameNormalized"] = parameters.normalized(each.name)
                maps = {"labels": each.labels, "annotations": each.annotations}
                row |= {"metadata": {key: dict(x) for key, x in maps.items() if x}} if has_secret else {}
                rows.append(row if self.go else dict(flattened(row)))
        return rows

    def _merge(self, copies: list[Merge], place: Place) -> list[Rows]:
        columns = [
            self.run([each.generators[index] for each in copies], place.at("generators", index))
            for index in range(len(copies[0].generators))
        ]
        return [
            parameters.merged(lists, each.merge_keys, place, go=self.go)
            for each, *lists in zip(copies, *columns, strict=True)
        ]

    def _matrix(self, copies: list[Matrix], place: Place) -> list[Rows]:
        firsts, at = (
            self.run([x.generators[0] for x in copies], place.at("generators", 0)),
            place.at("generators", 1),
        )
        cells = [_Cell(n, row, copies[n].generators[1]) for n, rows in enumerate(firsts) for row in rows]
        parts = [self._for_now_and_later(cell) for cell in cells]
        filled = self.templates.fill(
            [Job(x[0], cell.first, at) for x, cell in zip(parts, cells, strict=True)]
        )
        seconds = [parameters.overlaid(now, part[1]) for now, part in zip(filled, parts, strict=True)]
        results: list[Rows] = [[] for _ in copies]
        for cell, rows in zip(cells, self.run(seconds, at), strict=True):
            results[cell.copy] += [parameters.combined(cell.first, row, place, go=self.go) for row in rows]
        return results

    def _for_now_and_later(self, cell: _Cell) -> tuple[dict[str, Any], dict[str, Any]]:
        """The second generator's `values` wait for its own results, unless the first's suffice."""
        kind = next((each for each in _VALUED if dig(cell.second, each, "values")), None)
        if kind is None or not self.go:
            return cell.second, {}
        values = cell.second[kind]["values"]
        later = {
            key: text
            for key, text in values.items()
            if any(dig(cell.first, *keys) is None for keys in fields_in(text or ""))
        }
        now = {key: text for key, text in values.items() if key not in later}
        return cell.second | {kind: cell.second[kind] | {"values": now}}, {kind: {"values": later}}
