"""Compares two revisions of an app, with no cluster."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from cede.agent.apps.desired import Desired, Scope, Wanted, desired_state
from cede.agent.apps.fleet import child_apps
from cede.agent.apps.workspace import Workspace
from cede.agent.flagger.expanding import expand_canaries
from cede.agent.planning.diffs import unknown
from cede.agent.planning.plan import describe_hook, describe_source, hooks_digest
from cede.agent.sources.renderer import Rendering
from cede.config.apps.application import Application
from cede.config.errors import CedeError, MissingPathError
from cede.config.manifest import ObjectKey
from cede.config.names import CANARY_KIND
from cede.diffing.changes import edits_between
from cede.diffing.ignoring import ignore
from cede.diffing.masking import masked_pair
from cede.diffing.results import Action, AppDiff, ObjectDiff, Status, status_of
from cede.diffing.rules import rules_for
from cede.diffing.versions import Versions

# With no server to ask, other kinds count as namespaced unless their CRD is in the app.
_CLUSTER_KINDS = """
    APIService CSIDriver CustomResourceDefinition FlowSchema GatewayClass IngressClass
    MutatingWebhookConfiguration Namespace Node PersistentVolume PriorityClass PriorityLevelConfiguration
    RuntimeClass StorageClass ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding
    ValidatingWebhookConfiguration VolumeSnapshotClass
"""


@dataclass(frozen=True)
class Revisions:
    app: Application
    old: Desired
    new: Desired
    old_revision: str
    rendering: Rendering  # Of the new one.


def compare_revisions(
    workspace: Workspace, apps: Sequence[Application], names: Sequence[str], against: str, local: Path | None
) -> Iterator[tuple[Application, Revisions | CedeError]]:
    """For the named apps, or all. `against` is a revision of the first app's repository."""
    since, pending, seen = time.time(), [(app, not names) for app in apps], set()
    while pending:
        app, chosen = pending.pop(0)
        if app.name in seen:
            continue
        seen.add(app.name)
        chosen = chosen or app.name in names
        outcome: Revisions | CedeError
        try:
            outcome = _revisions(workspace, app, against, local, since)
            pending += [(child, chosen) for child in child_apps(app, outcome.new, workspace)]
        except CedeError as error:
            outcome = error
        if chosen:
            yield app, outcome
    if missing := [name for name in names if name not in seen]:
        raise CedeError(
            f"there is no app {missing[0]!r}", hint=f"The apps are: {', '.join(sorted(seen)[:20])}."
        )


def diff_revisions(workspace: Workspace, app: Application, revisions: Revisions | CedeError) -> AppDiff:
    if isinstance(revisions, CedeError):
        return unknown(app, revisions)
    old, new = revisions.old, revisions.new
    objects = tuple(
        _diff(workspace, app, key, old.objects.get(key), new.objects.get(key))
        for key, wanted in {**new.objects, **old.objects}.items()
        if wanted.tracked or wanted != new.objects.get(key) or key not in old.objects
    )
    status = status_of(objects)
    runs_hooks = status != Status.SYNCED or hooks_digest(old) != hooks_digest(new)
    hooks = tuple(map(describe_hook, new.hooks)) if runs_hooks else ()
    return AppDiff(
        name=app.name,
        status=Status.OUT_OF_SYNC if hooks else status,
        source=describe_source(app),
        revision=revisions.rendering.revision,
        synced_revision=revisions.old_revision,
        objects=objects,
        hooks=hooks,
        warnings=(*app.notes, *revisions.rendering.warnings, *new.warnings),
    )


def _revisions(
    workspace: Workspace, app: Application, against: str, local: Path | None, since: float
) -> Revisions:
    def namespaced(group: str, kind: str) -> bool:
        return not (kind.startswith("Cluster") or kind in _CLUSTER_KINDS.split())

    workspace.check_rules(app)
    scope = Scope(
        app.destination.namespace or "default",
        namespaced,
        lambda group, kind: workspace.argocd.excludes(group, kind, app.destination.server),
    )
    new = workspace.renderer.render(app, local=local, fetched_after=since)
    try:
        old = workspace.renderer.render(app, revision=against, fetched_after=since)
    except MissingPathError:  # The app is new.
        old = Rendering(workspace.renderer.resolve(app, revision=against, fetched_after=since), ())
    states = [desired_state(app, each.documents, scope) for each in (old, new)]
    for desired in states:
        if desired.of_kind(CANARY_KIND):
            expand_canaries(desired, lambda key: None, lambda canary: workspace.settings.rollouts != "follow")
    return Revisions(
        app,
        states[0],
        states[1],
        old.revision,
        new,
    )


def _diff(
    workspace: Workspace, app: Application, key: ObjectKey, old: Wanted | None, new: Wanted | None
) -> ObjectDiff:
    before, after = masked_pair(old.manifest if old else None, new.manifest if new else None)
    if old is None or new is None:
        return ObjectDiff.of(
            key,
            Action.CREATE if new else Action.PRUNE,
            origin=str(new.origin) if new else "",
            before=before,
            after=after,
        )
    if old.manifest == new.manifest:
        return ObjectDiff.of(key, Action.NONE, origin=str(new.origin))
    rules = rules_for(key, app.ignore_rules) if app.options.respect_ignore_differences else ()
    try:
        hidden = ignore(Versions(new.manifest, old.manifest, old.manifest), rules, workspace.jq.paths).hidden
    except CedeError as error:
        return ObjectDiff.of(key, Action.ERROR, origin=str(new.origin), note=str(error))
    covered = {change.path for change in hidden}
    changes = tuple(
        change for change in edits_between(old.manifest, new.manifest) if change.path not in covered
    )
    kept = tuple(msgspec.structs.replace(change, hides_git_edit=True) for change in hidden)
    diff = ObjectDiff.of(
        key, Action.UPDATE if changes else Action.NONE, origin=str(new.origin), changes=changes, kept=kept
    )
    return msgspec.structs.replace(diff, before=before, after=after) if changes else diff
