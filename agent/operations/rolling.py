"""RollingSync. An app's turn is read from Git and the cluster alone, so every process sees the same."""

from contextlib import suppress
from typing import NamedTuple

from cede.agent.apps.registry import Registered, Registry
from cede.agent.apps.rendered import RenderedApp
from cede.agent.health.verdicts import State
from cede.agent.plan.planner import Planner
from cede.agent.plan.steps import Choices
from cede.config.errors import CedeError
from cede.diffing.results import Status


class Wait(NamedTuple):
    reason: str
    app: str = ""
    passing: bool = False  # It may end without another sync or commit.

    def __str__(self) -> str:
        return f"RollingSync waits: {self.reason}"


def why_not_yet(registry: Registry, rendered: RenderedApp, *, manual: bool, first: str = "") -> Wait | None:
    """`first` is looked at before the others, as the one that is likely to be in the way."""
    member, name = rendered.app.member, rendered.app.name
    if member is None or not member.step or (owner := registry.apps.get(member.of)) is None:
        return None
    if member.at_once == 0 and not manual:
        return Wait(f"step {member.step} has maxUpdate 0, so only `cede sync` syncs it")
    if not owner.error and (owner.current is None or _is_behind(owner.current, rendered)):
        return Wait(f"{member.of} has not been generated from this commit", passing=True)
    places = {
        other: (each.app.member.step, each)
        for other, each in registry.apps.items()
        if each.app.member and each.app.member.of == member.of and each.app.member.step
    }
    busy = 0
    for other in sorted(places, key=lambda other: (other != first, places[other][0], other)):
        step, entry = places[other]
        if step < member.step and (wait := _unready(registry, entry, step, rendered)):
            return wait
        # Within a step the apps go in the order of their names. A person may take one out of turn.
        if step == member.step and other < name and member.at_once < _size(places, step):
            wait = _unready(registry, entry, step, rendered)
            busy += wait is not None and (wait.passing or not manual)
            if wait and busy >= max(member.at_once, 1):
                return wait._replace(reason=f"{wait.reason}, and maxUpdate is {member.at_once}")
    return None


def _size(places: dict[str, tuple[int, Registered]], step: int) -> int:
    return sum(each == step for each, _ in places.values())


def _unready(registry: Registry, entry: Registered, step: int, later: RenderedApp) -> Wait | None:
    name = entry.app.name
    subject = f"{name} of step {step}"
    rendered = None if registry.is_rendering(entry) else registry.newest(name)
    if rendered is None or (isinstance(rendered, RenderedApp) and _is_behind(rendered, later)):
        return Wait(f"{subject} has not been read at this commit", name, passing=True)
    with suppress(CedeError):  # Its own status says why.
        if isinstance(rendered, RenderedApp):
            plan = Planner(registry, rendered, Choices(entry.app.prunes)).plan()
            from cede.agent.inspect.status import status_from_plan  # It brings the rollout engine along.

            status = status_from_plan(plan, plan.report())
            if status.operation:
                return Wait(f"{subject} is being synced", name, passing=True)
            if status.status != Status.SYNCED:
                return Wait(f"{subject} is {status.status}", name)
            wait = Wait(f"{subject} is {status.health}", name, status.health == State.PROGRESSING)
            return None if status.health == State.HEALTHY else wait
    return Wait(f"{subject} cannot be compared", name)


def _is_behind(one: RenderedApp, other: RenderedApp) -> bool:
    """Whether they follow the same revision of a repository, and were read at different commits."""

    def commits(rendered: RenderedApp) -> dict[tuple[str, str, str], str]:
        pairs = zip(rendered.app.sources, rendered.rendering.commits, strict=True)
        return {(x.repo_url, x.chart, x.target_revision): commit.sha for x, commit in pairs}

    known = commits(one)
    return any(known.get(source, sha) != sha for source, sha in commits(other).items())
