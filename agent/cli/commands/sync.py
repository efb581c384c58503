"""`cede sync`."""

from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from cede.agent.cli.options import (
    EXIT_ERROR,
    Duration,
    Selection,
    app_options,
    output_option,
    settings_options,
)
from cede.agent.cli.output import print_json, say, tell
from cede.agent.sync.outcomes import SyncReport, SyncResult
from cede.config.errors import CedeError
from cede.config.settings import Settings
from cede.diffing.reports.wording import short_revision

if TYPE_CHECKING:
    from cede.agent.apps.registry import Registry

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
    from cede.agent.cli.selecting import open_registry
    from cede.agent.controller.foreground.syncing import sync
    from cede.agent.plan.steps import Choices

    results = []
    with open_registry(selection, settings) as registry:
        apps = registry.select(selection.names, sets=True)
        for app in apps:
            prefix = f"{app.name}: " if len(apps) > 1 else ""
            try:
                _check_holds(registry, app.name, prefix)
                result = sync(
                    registry,
                    app.name,
                    Choices(**chosen),
                    wait=wait,
                    timeout=timeout,
                    progress=_teller(prefix),
                )
            except KeyboardInterrupt:
                tell(
                    f"{prefix}interrupted. What was applied stays, and an agent or the next sync carries on."
                )
                raise
            except CedeError as error:
                result = SyncResult(name=app.name, outcome="Error", error=str(error))
            if app.generates and result.outcome == "Succeeded":
                continue  # It has only noted which apps it has.
            if result.error:
                tell(f"error: {prefix}{result.error}")
            for warning in result.warnings:
                tell(f"warning: {prefix}{warning}")
            if output == "text" and not result.error:
                _print(result)
            results.append(result)
    if output == "json":
        print_json(SyncReport(apps=tuple(results)))
    raise SystemExit(max((_EXIT_CODES[result.outcome] for result in results), default=0))


def _check_holds(registry: "Registry", name: str, prefix: str) -> None:
    """A window may forbid it. A suspension binds only agents."""
    from cede.agent.apps.roots.lineage import suspension_of

    if rival := registry.workspace.rivals.reason(registry.apps[name].app):
        raise CedeError(rival, hint="Nothing was changed. `cede diff` works beside it.")
    app = registry.rendered(name).app
    target = registry.workspace.target(app)
    if holds := registry.windows.holds(app, target.clock(), manual=True):
        hint = "Wait, or give the window `manualSync: true`. Nothing was changed."
        raise CedeError(holds[0], where=f"project {app.project}", hint=hint)
    if suspension := suspension_of(name, target, registry):
        advice = f"This sync goes ahead; `cede resume {suspension.parent or name}` lets agents sync it"
        tell(f"warning: {prefix}the app is {suspension}. {advice}")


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
    if result.waiting_for:
        say(f"  The rest of this sync waits for {result.waiting_for}")
