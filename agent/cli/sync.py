"""`cede sync`."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import click

from cede.agent.cli.main import EXIT_ERROR
from cede.agent.cli.options import Duration, Selection, app_options, output_option, settings_options
from cede.agent.cli.output import print_json, say, tell
from cede.agent.sync.outcomes import SyncReport, SyncResult
from cede.config.errors import CedeError
from cede.config.settings import Settings
from cede.diffing.reports.wording import short_revision

_EXIT_CODES = {"Succeeded": 0, "Failed": 1, "Error": EXIT_ERROR}
_LISTED_PER_REASON = 5


@click.command("sync")
@app_options
@click.option("--wait", is_flag=True, help="Also drive rollouts, until they end or wait for a promotion.")
@click.option("--timeout", type=Duration(), default="10m", show_default=True, help="For each app's waiting.")
@click.option("--prune", is_flag=True, help="Delete the objects that have left Git.")
@click.option(
    "--confirm-prune",
    "confirmed_commit",
    metavar="COMMIT",
    default="",
    help="This commit is meant to delete that much.",
)
@click.option(
    "--allow-prune",
    "prunable",
    metavar="KIND/NAME",
    multiple=True,
    help="Consent to deleting this Namespace, CRD or PersistentVolumeClaim.",
)
@click.option("--take-over", is_flag=True, help="Take objects that another app's record lists.")
@click.option("--keep-going", is_flag=True, help="Apply the valid objects even if others are invalid.")
@output_option("text", "json")
@settings_options
def command(
    selection: Selection, settings: Settings, output: str, wait: bool, timeout: float, **chosen: Any
) -> None:
    """Make the cluster match Git.

    Exits with 0 on success, 1 if an object or a rollout failed, and 2 for an error.

    \b
    Example:
      cede sync --repo https://git.example.com/shop.git --path deploy -n shop --wait
      cede sync shop -f apps/ --prune
    """
    from cede.agent.cli.selecting import open_fleet
    from cede.agent.planning.steps import Choices
    from cede.agent.service.holds import Windows, check_manual_sync
    from cede.agent.sync.syncing import sync_app

    results = []
    with open_fleet(selection, settings) as fleet:
        apps = fleet.select(selection.names)
        windows = Windows(fleet.projects)
        for app in apps:
            prefix = f"{app.name}: " if len(apps) > 1 else ""
            try:
                for warning in check_manual_sync(fleet.prepared(app.name), windows):
                    tell(f"warning: {prefix}{warning}")
                result = sync_app(
                    fleet, app.name, Choices(**chosen), wait=wait, timeout=timeout, progress=_teller(prefix)
                )
            except KeyboardInterrupt:
                tell(f"{prefix}interrupted. What was applied stays, and the next sync goes on from there.")
                raise
            except CedeError as error:
                result = SyncResult(name=app.name, outcome="Error", error=str(error))
                tell(f"error: {prefix}{error}")
            for warning in result.warnings:
                tell(f"warning: {prefix}{warning}")
            if output == "text" and not result.error:
                _print(result)
            results.append(result)
    if output == "json":
        print_json(SyncReport(apps=tuple(results)))
    raise SystemExit(max(_EXIT_CODES[result.outcome] for result in results))


def _teller(prefix: str) -> Callable[[str], None]:
    return lambda line: tell(prefix + line)


def _print(result: SyncResult) -> None:
    counts = Counter(each.result for each in result.objects) + Counter({"unchanged": result.unchanged})
    tally = ", ".join(f"{count} {verb}" for verb, count in counts.items()) or "no objects"
    say(f"{result.name}: {result.outcome} at {short_revision(result.revision)}: {tally}")
    told: Counter[str] = Counter()
    for each in result.objects:
        if each.result in ("failed", "kept"):
            told[each.message] += 1
            if told[each.message] <= _LISTED_PER_REASON:
                say("  " + str(each).replace("\n", "\n  "))
    if more := sum(max(count - _LISTED_PER_REASON, 0) for count in told.values()):
        say(f"  and {more} more for the same reasons")
    for rollout in result.rollouts:
        say(f"  {rollout}")
