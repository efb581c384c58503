"""`cede doctor --migration`."""

from collections import Counter
from collections.abc import Iterable, Iterator

from cede.agent.apps.registry import Registry
from cede.agent.apps.workspace import Workspace
from cede.agent.cli.options import Selection
from cede.agent.cli.output import print_json, say, tell
from cede.agent.cli.selecting import app_set, stored_objects
from cede.agent.inspect.doctor.migration import Item, MigrationReport, Verdict, survey
from cede.config.errors import CedeError, ConfigError
from cede.config.manifest import Origin
from cede.config.settings import Settings
from cede.diffing.reports.wording import plural


def examine_installation(selection: Selection, settings: Settings, output: str, *, cluster: bool) -> int:
    """Returns the exit code."""
    given = app_set(selection, stored_objects(selection, settings), survey=True)
    for warning in given.warnings:
        if warning not in given.argocd.notes:
            tell(f"warning: {warning}")
    if not (given.apps or given.problems):
        raise ConfigError("no Application found", where=f"namespace {selection.from_cluster}")
    live = cluster and _is_at_hand(settings)
    with Workspace(settings, given.argocd, offline=not live, installation=given.installation) as workspace:
        registry = Registry(workspace)
        registry.give(given.apps, given.projects)
        report = survey(registry, given, live=live)
    if output == "json":
        print_json(report)
    else:
        say("\n".join(_lines(report)))
    return int(bool(report.findings) or any(app.verdict != Verdict.READY for app in report.apps))


def _is_at_hand(settings: Settings) -> bool:
    """A cluster that was asked for by a flag has to answer."""
    try:
        with Workspace(settings) as workspace:
            workspace.target().cluster.discovery.resources()
    except CedeError as error:
        if settings.kubeconfig or settings.context:
            raise
        tell(f"warning: going on without a cluster: {error.what}")
        return False
    return True


def _lines(report: MigrationReport) -> Iterator[str]:
    for app in report.apps:
        yield f"{app.name}: {app.verdict}" + (f" (defined by {app.parent})" if app.parent else "")
        yield from _findings(app.findings)
    if report.findings:
        yield "The installation:"
        yield from _findings(report.findings)
    counts = Counter(app.verdict for app in report.apps)
    verdicts = ", ".join(f"{counts[verdict]} {verdict}" for verdict in Verdict)
    unseen = "" if report.compared_with_cluster else " They were not compared with a cluster."
    yield f"\n{plural(len(report.apps), 'app')}: {verdicts}.{unseen}"


def _findings(findings: Iterable[Item]) -> Iterator[str]:
    for each in findings:
        place = f"{Origin(each.file, each.line)}: " if each.file else ""
        yield f"  {'blocked' if each.blocks else 'differs'}: {place}{each.what}"
        yield f"    {each.remedy}"
