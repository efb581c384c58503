"""`cede doctor`."""

import queue
import signal
from collections.abc import Iterator
from contextlib import suppress

import click
import msgspec

from cede.agent.apps.workspace import Workspace
from cede.agent.cli.options import Duration, Selection, output_option, root_options, settings_options
from cede.agent.cli.output import print_json, say, tell
from cede.agent.inspect.doctor.examining import Examination
from cede.agent.inspect.doctor.findings import DoctorReport, Finding, HidingApp
from cede.agent.kube.errors import Unreachable
from cede.config.settings import Settings
from cede.diffing.reports.wording import plural, value

_WIDEST = 100


@click.command("doctor")
@click.option("--migration", is_flag=True, help="Say which apps of an Argo CD installation can move to cede.")
@click.option("--no-cluster", is_flag=True, help="With --migration: read the files and Git alone.")
@root_options
@click.option(
    "-n", "--namespace", help="Examine this namespace alone; with --repo, as in `diff`.  [default: all]"
)
@click.option("--fix", is_flag=True, help="Hand stale fields back. It changes no value in any spec.")
@click.option("--watch", is_flag=True, help="With --fix: keep doing so, until it is stopped.")
@click.option(
    "--interval", type=Duration(), default="15s", show_default=True, help="With --watch: how often."
)
@click.option("--no-git", is_flag=True, help="Do not fetch the repositories that Applications name.")
@output_option("text", "json")
@settings_options
def command(
    selection: Selection,
    migration: bool,
    no_cluster: bool,
    fix: bool,
    watch: bool,
    interval: float,
    no_git: bool,
    output: str,
    settings: Settings,
) -> None:
    """Find what rollouts have left behind in routes. Without --fix it only reads.

    With --migration it lists each app of -f, --repo or --from-cluster instead: ready, ready with a
    difference, or blocked.

    Exits with 0 if nothing is wrong any more, 1 if something is, and 2 for an error.

    \b
    Example:
      cede doctor -n shop
      cede doctor --fix --watch
      cede doctor --migration -f apps/
    """
    if migration:
        from cede.agent.cli.migration import examine_installation

        if fix or watch or no_git:
            raise click.UsageError("--migration takes none of --fix, --watch and --no-git.")
        raise SystemExit(examine_installation(selection, settings, output, cluster=not no_cluster))
    namespace = selection.namespace or ""
    if no_cluster or selection != Selection(namespace=selection.namespace):
        raise click.UsageError("--no-cluster, and the flags that name apps, go with --migration.")
    if watch and not fix:
        raise click.UsageError("--watch goes with --fix.")
    if interval <= 0:
        raise click.UsageError("--interval must be above 0.")
    with Workspace(settings) as workspace:
        report = Examination(workspace, namespace, read_git=not (no_git or watch)).report(fix=fix)
        if watch:
            _watch(workspace, namespace, report, interval, output)
            return
    if output == "json":
        print_json(report)
    else:
        say("\n\n".join([*("\n".join(_lines(each)) for each in report.findings), _summary(report)]))
    for warning in report.warnings:
        tell(f"warning: {warning}")
    raise SystemExit(0 if all(each.fixed for each in report.findings) else 1)


def _watch(workspace: Workspace, namespace: str, first: DoctorReport, interval: float, output: str) -> None:
    """Prints a line for each cure. What it cannot cure is printed once, not at every look."""
    signals = queue.SimpleQueue[int]()  # Unlike an Event, it is safe to use in a signal handler.
    signal.signal(signal.SIGTERM, lambda number, _: signals.put(number))
    for warning in first.warnings:
        tell(f"warning: {warning}")
    tell(f"Watching {namespace or 'all namespaces'} for stale fields.")
    findings, known = list(first.findings), list[Finding]()
    while True:
        for each in findings:
            if each.fixed or each not in known:
                line = f"{each.key}: " + (
                    each.fix_note if each.fixed else f"not fixed: {each.fix_note or each.what}"
                )
                say(msgspec.json.encode(each).decode() if output == "json" else line)
        known = findings
        with suppress(queue.Empty):
            signals.get(timeout=interval)
            return
        try:
            findings = list(Examination(workspace, namespace).cures())
        except Unreachable as error:
            tell(f"warning: {error}")
            findings = [each for each in known if not each.fixed]


def _lines(finding: Finding) -> Iterator[str]:
    yield f"{finding.key}: {finding.what}"
    yield f"  {finding.meaning}"
    for app in finding.apps:
        yield from _app_lines(app)
    if finding.fix_note:
        yield f"  {'Fixed' if finding.fixed else 'Not fixed'}: {finding.fix_note}."
    else:
        yield f"  To mend it: {finding.remedy}"


def _app_lines(app: HidingApp) -> Iterator[str]:
    ignores = f"  Application {app.namespace}/{app.name} ignores that manager ({app.rule})"
    if app.edits is None:
        yield f"{ignores}, so its Git edits there are hidden."
        if app.error:
            yield f"    They cannot be shown: {app.error}"
    else:
        yield f"{ignores}, which hides:" if app.edits else f"{ignores}. It hides no Git edit yet."
        for edit in app.edits:
            yield f"    {edit.path}: {value(edit.live, _WIDEST)} -> {value(edit.desired, _WIDEST)}"


def _summary(report: DoctorReport) -> str:
    found = plural(len(report.findings), "finding") if report.findings else "nothing found"
    fixed = f", {count} fixed" if (count := sum(each.fixed for each in report.findings)) else ""
    left = f" In flight, and left alone: {', '.join(report.in_flight)}." if report.in_flight else ""
    return f"Examined {plural(report.examined, 'route object')}: {found}{fixed}.{left}"
