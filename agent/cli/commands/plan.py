"""`cede plan`."""

import click

from cede.agent.cli.options import (
    EXIT_ERROR,
    Selection,
    app_options,
    output_option,
    revision_options,
    settings_options,
)
from cede.agent.cli.output import print_json, say
from cede.config.settings import Settings


@click.command("plan")
@app_options
@output_option("text", "json", "markdown")
@revision_options
@click.option("--prune", is_flag=True, help="Show what `cede sync --prune` would do.")
@settings_options
def command(selection: Selection, settings: Settings, output: str, prune: bool) -> None:
    """Show what a commit will do to traffic, step by step. It never writes.

    Exits with 0 if it does nothing to traffic, 1 if it does, and 2 for an error.

    \b
    Example:
      cede plan -f apps/
      cede plan -f apps/ --local . --against main -o markdown
    """
    from cede.agent.cli.selecting import open_registry
    from cede.agent.inspect.preview import reports
    from cede.agent.inspect.preview.apps import foresee
    from cede.agent.inspect.preview.results import PlanReport

    with open_registry(selection, settings) as registry:
        apps = [foresee(registry, app, prune=prune or app.prunes) for app in registry.select(selection.names)]
    report = PlanReport(apps=tuple(apps))
    if output == "json":
        print_json(report)
    else:
        say(reports.as_text(report) if output == "text" else reports.as_markdown(report).rstrip())
    raise SystemExit(
        EXIT_ERROR if any(app.errors for app in apps) else int(any(app.has_findings for app in apps))
    )
