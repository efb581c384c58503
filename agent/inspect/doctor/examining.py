"""One examination of a cluster, and the cure for stale fields."""

from collections.abc import Iterator
from functools import cache

from msgspec.structs import replace

from cede.agent.apps.workspace import Workspace
from cede.agent.health.waits import Pause, pause_of
from cede.agent.inspect.doctor import symptoms
from cede.agent.inspect.doctor.census import Census, Patient, Steering
from cede.agent.inspect.doctor.findings import DoctorReport, Finding, Problem
from cede.agent.inspect.doctor.hiding import Applications
from cede.agent.inspect.doctor.stale import git_owner, hand_back_patch, held_fields
from cede.agent.kube.errors import Conflict, Forbidden, Invalid, NotFound
from cede.agent.rollout.core.state import is_driven
from cede.agent.rollout.kinds.rivals import is_live
from cede.agent.store.records import state_name
from cede.config.errors import ConfigError
from cede.config.manifest import Manifest, ObjectKey, api_version
from cede.config.names import HASH_LABEL

MANAGER = "cede-doctor"  # It sets no value, so it never gets an entry of its own.
_TRIES = 5


class Examination:
    def __init__(self, workspace: Workspace, namespace: str = "", *, read_git: bool = True) -> None:
        self._cluster, self._clock, self._namespace = workspace.target().cluster, workspace.clock, namespace
        self._census = Census(self._cluster, namespace, self._clock())
        self._apps = Applications(workspace, read_git=read_git)
        self._state_namespace = workspace.settings.state_namespace
        self._summaries = cache(workspace.target().records.summaries)
        self._pods = cache(self._list_pods)
        self._warnings: list[str] = []

    def report(self, *, fix: bool = False) -> DoctorReport:
        patients, findings = self._census.patients, []
        if not patients:
            self._require_namespace()
        for patient in patients:
            for steering in patient.steerings:
                if steering.lent and (why := self._why_undriven(steering)):
                    findings.append(symptoms.undriven_loan(patient, steering, why))
            for finding in () if patient.moving else self._findings(patient):
                curable = fix and finding.problem == Problem.STALE_OWNER
                findings.append(self._cure(patient, finding) if curable else finding)
        moving = {str(each.rollout) for patient in patients for each in patient.steerings if each.moving}
        return DoctorReport(
            examined=len(patients),
            findings=tuple(findings),
            in_flight=tuple(sorted(moving)),
            warnings=(*self._census.warnings, *self._apps.warnings, *self._warnings),
        )

    def cures(self) -> Iterator[Finding]:
        """Only hand stale fields back. It reads neither pods, Applications nor Git."""
        for patient in self._census.patients:
            if (held := held_fields(patient)) and not held.in_use:
                yield self._cure(patient, symptoms.stale_owner(patient, held, ()))

    def _findings(self, patient: Patient) -> Iterator[Finding]:
        held = held_fields(patient)
        if held and not held.in_use:
            yield symptoms.stale_owner(patient, held, self._apps.hiding(patient, held))
        elif held and patient.key.kind == "DestinationRule":
            apps = self._apps.hiding(patient, held)
            if any(app.edits for app in apps):
                yield symptoms.hidden_edits(patient, held, apps)
        yield from symptoms.leftover_traffic(patient)
        yield from symptoms.empty_pins(patient, self._pods_in)

    def _why_undriven(self, steering: Steering) -> str:
        live = steering.live
        if live is None:
            return "" if steering.moving else "it is gone"
        if not is_driven(live):
            return "cede has let go of it"
        try:
            apps = [each.app for each in self._summaries() if steering.rollout in each.rollouts]
            name = state_name(apps[0] if apps else str(steering.rollout))
            lease = self._cluster.get(ObjectKey("coordination.k8s.io", "Lease", self._state_namespace, name))
        except Forbidden as error:
            self._warnings.append(f"the loan to {steering.rollout} was not checked: {error.what}")
            return ""
        if lease and is_live(lease, self._clock()):
            return ""
        if not apps:
            return f"no app's record in {self._state_namespace} lists it"
        # Nobody holds the Lease while a person is awaited, or for pins that only wait for old pods to go.
        idle = pause_of(live) == Pause.PERSON or steering.route.role == "pin"
        return "" if idle and "deletionTimestamp" not in live["metadata"] else "no cede holds its app's Lease"

    def _cure(self, patient: Patient, finding: Finding) -> Finding:
        """A rollout that writes first makes the patch conflict. A later one takes the field anew."""
        key = patient.key
        if not (patient.steerings or self._census.sees_all_rollouts or key.kind == "Service"):
            return replace(finding, fix_note="a rollout in a namespace that cannot be listed may be using it")
        for _ in range(_TRIES):
            held = held_fields(patient)
            if patient.moving:
                return replace(finding, fix_note="a rollout has started meanwhile")
            if held is None or held.in_use:
                return replace(finding, fixed=True, fix_note="it was mended meanwhile")
            try:
                patch = hand_back_patch(patient.live, held)
                self._cluster.patch(key, patch, MANAGER, kind="json", version=api_version(patient.live))
            except (Forbidden, Invalid) as error:
                return replace(finding, fix_note=error.what)
            except (Conflict, NotFound):
                again = Census(self._cluster, self._namespace, self._clock(), only=key).patients
                if not again:
                    return replace(finding, fixed=True, fix_note="it was deleted meanwhile")
                [patient] = again
            else:
                heir = git_owner(patient.live)
                to = f"handed back to {heir.manager}" if heir else "released; no Git owner was found"
                return replace(finding, fixed=True, fix_note=f"{held.fields} {to}")
        return replace(finding, fix_note="it keeps changing")

    def _pods_in(self, namespace: str) -> list[Manifest] | None:
        listed = self._pods(namespace if self._namespace else "")  # One request serves a whole cluster.
        return None if listed is None else listed.get(namespace, [])

    def _list_pods(self, namespace: str) -> dict[str, list[Manifest]] | None:
        by_namespace: dict[str, list[Manifest]] = {}
        try:
            for pod in self._cluster.list("", "Pod", namespace, labels=HASH_LABEL):
                by_namespace.setdefault(pod["metadata"]["namespace"], []).append(pod)
        except Forbidden as error:
            self._warnings.append(f"pins were not checked: {error.what}")
            return None
        return by_namespace

    def _require_namespace(self) -> None:
        """A misspelt name must not pass for a clean bill of health."""
        key = ObjectKey("", "Namespace", "", self._namespace)
        try:
            missing = bool(self._namespace) and self._cluster.get(key) is None
        except Forbidden:
            return
        if missing:
            raise ConfigError("it does not exist", where=key, hint="Check the spelling after -n.")
