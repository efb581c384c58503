"""The front end for Canaries. The state is one annotation; the status is written for Flagger's readers."""

from cede.agent.clock import parse_timestamp, timestamp
from cede.agent.flagger.checks import PHASES, failed_checks, kind_of
from cede.agent.flagger.control import REQUEST_ANNOTATION
from cede.agent.health.verdicts import conditions_of
from cede.agent.rollout.decision import reason_in
from cede.agent.rollout.frontend import Report
from cede.agent.rollout.state import STATE_ANNOTATION, Requests, State, encode_state, stored_state
from cede.config.flagger.checks import check_canary_analysis
from cede.config.flagger.names import REPLICAS_ANNOTATION, CanaryNames, declared_replicas
from cede.config.flagger.parsing import parse_canary
from cede.config.manifest import Manifest, annotations, dig
from cede.config.rollouts.model import Spec
from cede.config.rollouts.pods import Lookup
from cede.config.traffic import Routing

_PROMOTED = {"Initialized": "True", "Succeeded": "True", "Failed": "False"}


class CanaryFrontEnd:
    def spec(self, owner: Manifest, lookup: Lookup) -> Spec:
        return parse_canary(owner, lookup)

    def check_analyses(self, owner: Manifest, spec: Spec, lookup: Lookup) -> None:
        check_canary_analysis(owner, lookup)

    def message(self, owner: Manifest) -> str:
        return str(dig(conditions_of(owner), "Promoted", "message", default=""))

    def fallback_spec(self, owner: Manifest) -> Spec:
        replicas = declared_replicas(owner)
        return Spec(1 if replicas is None else replicas, "routed")

    def routing(self, owner: Manifest) -> Routing:
        return CanaryNames.of(owner).routing

    def recall(self, owner: Manifest, spec: Spec) -> tuple[State, Requests]:
        verb, _, revision = annotations(owner).get(REQUEST_ANNOTATION, "").partition(" ")
        return stored_state(owner) or self._from_status(owner, spec), Requests(
            abort=verb == "abort",
            retry=verb == "retry",
            skip=verb == "promote",
            full=verb == "promote-full",
            revision=revision,
        )

    def _from_status(self, owner: Manifest, spec: Spec) -> State:
        """An abort outlasts the annotation. Any other update starts again from its first step."""
        if not (reason := reason_in(self.message(owner))):
            return State()
        status = owner["status"]
        stable, target = status["lastPromotedSpec"], status["lastAppliedSpec"]
        since = parse_timestamp(status["lastTransitionTime"])
        return State(stable, target, spec.steps_id, aborted_at=since, abort_reason=reason)

    def patch(self, owner: Manifest, report: Report) -> Manifest:
        """The write that stores a request's effect removes the request, so it counts exactly once."""
        notes = {STATE_ANNOTATION: encode_state(report.state), REQUEST_ANNOTATION: None}
        if not report.problem:
            notes[REPLICAS_ANNOTATION] = str(report.spec.replicas)
        notes = {name: text for name, text in notes.items() if annotations(owner).get(name) != text}
        return {"metadata": {"annotations": notes}} if notes else {}

    def status(self, owner: Manifest, report: Report) -> Manifest:
        phase, now = phase_of(report), timestamp(report.now)
        before = conditions_of(owner).get("Promoted", {})
        condition = {
            "type": "Promoted",
            "status": _PROMOTED.get(phase, "Unknown"),
            "reason": phase,
            "message": report.verdict.message,
        }
        since = before.get("lastTransitionTime", now) if before.get("reason") == phase else now
        if not condition.items() <= before.items():
            before = condition | {"lastUpdateTime": now, "lastTransitionTime": since}
        return {
            "phase": phase,
            "canaryWeight": report.mesh.high,
            "failedChecks": failed_checks(report.state) if report.state.stable != report.state.target else 0,
            "iterations": 0,
            "lastAppliedSpec": report.state.target,
            "lastPromotedSpec": report.state.stable,
            "lastTransitionTime": since,
            "conditions": [before],
        }


def phase_of(report: Report) -> str:
    state, steps = report.state, report.spec.steps
    if report.verdict.phase == "Degraded":
        return "Failed"
    if state.updating:
        if state.index >= len(steps):
            return "Promoting"
        reference = steps[state.index].analysis
        return PHASES.get(kind_of(reference), "Progressing") if reference else "Progressing"
    done = report.verdict.finished or report.spec.paused
    if report.revision <= 1:
        return "Initialized" if done and state.stable else "Initializing"
    return "Succeeded" if done else "Finalising"
