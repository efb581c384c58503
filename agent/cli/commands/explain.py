"""`cede explain`."""

import dataclasses
from collections.abc import Iterator

import click

from cede.agent.cli.options import Selection, output_option, settings_options, source_options
from cede.agent.cli.output import print_json, say
from cede.agent.cli.selecting import open_registry
from cede.agent.inspect.explain import explain
from cede.config.settings import Settings
from cede.diffing.explaining import Explanation
from cede.diffing.reports import wording
from cede.diffing.results import Action

_WIDEST = 200


@click.command("explain")
@click.argument("reference", metavar="KIND/NAME")
@click.argument("field", required=False)
@source_options
@output_option("text", "json")
@settings_options
def command(reference: str, field: str | None, selection: Selection, settings: Settings, output: str) -> None:
    """Say why a field is, or is not, syncing. With no FIELD, explain each one that differs from Git.

    With -f, -n chooses among objects of one name.

    \b
    Example:
      cede explain vs/shop 'spec.http[name=primary].timeout' -f apps/
    """
    namespace = (selection.namespace or "") if selection.files or selection.from_cluster else ""
    with open_registry(
        dataclasses.replace(selection, namespace=None) if namespace else selection, settings
    ) as registry:
        report = explain(registry, reference, namespace, field)
    if output == "json":
        return print_json(report)
    diff = report.object
    say(f"{diff.key}, in the app {report.app} at {wording.short_revision(report.revision)} ({diff.origin})")
    for remark in wording.remarks(diff):
        say(f"  {remark}")
    if diff.action == Action.CREATE:
        say("  It does not exist yet. A sync creates it.")
    elif not report.fields and diff.in_sync:
        say("  Every field is as Git has it.")
    for each in report.fields:
        say("\n  ".join([f"\n{each.path}", *(f"{label:<9}{text}" for label, text in _lines(each) if text)]))
    return None


def _lines(field: Explanation) -> Iterator[tuple[str, str]]:
    yield "Git", wording.value(field.git, _WIDEST) + (f"  ({field.written_at})" if field.written_at else "")
    yield "base", wording.value(field.base, _WIDEST)
    yield "live", wording.value(field.live, _WIDEST)
    for owner in field.owners:
        since = f" since {owner.since}" if owner.since else ""
        yield (
            "owner",
            f"{owner.manager} ({owner.operation}){since}"
            + (f", with all of {owner.holds}" if owner.holds else ""),
        )
    yield "owner", "" if field.owners else "nobody"
    yield "covered", field.covered_by and f"by {field.covered_by}"
    yield "verdict", field.verdict
    yield "release", field.release
