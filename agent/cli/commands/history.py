"""`cede history`."""

import click

from cede.agent.cli.options import Selection, app_options, output_option, settings_options
from cede.agent.cli.output import print_json, say
from cede.config.settings import Settings
from cede.diffing.reports.wording import short_revision
from cede.diffing.results import SCHEMA_VERSION


@click.command("history")
@app_options
@output_option("text", "json")
@settings_options
def command(selection: Selection, settings: Settings, output: str) -> None:
    """List each app's recent syncs, newest first. It needs no repository.

    \b
    Example:
      cede history shop
    """
    from cede.agent.cli.selecting import recorded_apps

    with recorded_apps(selection, settings) as recorded:
        summaries = [record.summary for _, record in recorded]
    if output == "json":
        apps = [{"name": each.app, "syncs": each.history} for each in summaries]
        return print_json({"version": SCHEMA_VERSION, "apps": apps})
    for summary in summaries:
        say(f"{summary.app}: {summary.source}" if summary.history else f"{summary.app}: never synced")
        for event in summary.history:
            commit = f"{short_revision(event.revision)}  {event.author}: {event.subject}"
            say(f"\n  {event.time}  {event.outcome}  {commit}")
            say("      " + ", ".join(f"{count} {verb}" for verb, count in event.counts.items()))
            for line in (*event.changed, *event.message.splitlines()):
                say(f"      {line}")
    return None
