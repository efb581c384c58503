"""An app's diff against its cluster."""

from cede.agent.apps.fleet import Fleet
from cede.agent.planning.plan import describe_source
from cede.agent.planning.planner import make_plan
from cede.agent.planning.steps import Choices
from cede.config.apps.application import Application
from cede.config.errors import CedeError
from cede.diffing.results import AppDiff, Status


def diff_app(fleet: Fleet, app: Application, *, prune: bool = False) -> AppDiff:
    """Never raises, so that one broken app hides no other's diff."""
    choices = Choices(prune=prune or app.prunes)
    try:
        return make_plan(fleet, app.name, choices).report()
    except CedeError as error:
        return unknown(app, error)


def unknown(app: Application, error: CedeError) -> AppDiff:
    return AppDiff(name=app.name, status=Status.UNKNOWN, source=describe_source(app), error=str(error))
