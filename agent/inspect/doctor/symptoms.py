"""From one object at rest to its findings, in words."""

from collections.abc import Callable, Iterator
from typing import Any

from cede import routers
from cede.agent.inspect.doctor.census import Patient, Steering
from cede.agent.inspect.doctor.findings import Finding, HidingApp, Problem
from cede.agent.inspect.doctor.stale import Held
from cede.config.manifest import Manifest, dig, labels
from cede.config.names import HASH_LABEL
from cede.config.rollouts.flagger.names import declared_replicas

_SYNC_AGAIN = "Run `cede doctor --fix` if a rollout manager owns the field, and then sync the object from Git"


def stale_owner(patient: Patient, held: Held, apps: tuple[HidingApp, ...]) -> Finding:
    named = ", ".join(sorted({str(each.rollout) for each in patient.steerings if each.live}))
    though = f"{named} is at rest" if named else "no rollout steers through it"
    return _finding(
        Problem.STALE_OWNER,
        patient,
        what=f"{', '.join(held.managers)} still owns {held.fields}, though {though}",
        meaning="A tool that ignores that manager sees no Git edit there, and an unforced apply conflicts.",
        remedy="Run `cede doctor --fix`. It changes no value; the next sync then applies any such edits.",
        managers=held.managers,
        apps=apps,
    )


def hidden_edits(patient: Patient, held: Held, apps: tuple[HidingApp, ...]) -> Finding:
    return _finding(
        Problem.HIDDEN_EDITS,
        patient,
        what=f"{', '.join(held.managers)} owns {held.fields} for its pins, which hides Git edits",
        meaning="The pins are in use, so the field cannot be handed back: its Git owner would erase them.",
        remedy="Make the same edits in the cluster by hand, or let cede sync the object, which keeps pins.",
        managers=held.managers,
        apps=apps,
    )


def undriven_loan(patient: Patient, steering: Steering, why: str) -> Finding:
    key = steering.rollout
    abort = f"`cede rollout abort {key.name} -n {key.namespace}`"
    go_on = f"Go on with `cede run` or `cede sync --wait`, or end it with {abort}."
    return _finding(
        Problem.UNDRIVEN_LOAN,
        patient,
        what=f"it is on loan to {key}, which nobody drives: {why}",
        meaning="Its weights, pins and header routes stay as they are, and no analysis is watching.",
        remedy=go_on if steering.live else f"{_SYNC_AGAIN}.",
    )


def leftover_traffic(patient: Patient) -> Iterator[Finding]:
    for steering in {each.rollout: each for each in patient.steerings}.values():
        reading = routers.read(steering.route, patient.live)
        though = f"though {steering.rollout} " + ("is at rest" if steering.live else "is gone")
        for name in reading.managed:
            yield _finding(
                Problem.LEFTOVER_ROUTE,
                patient,
                what=f"the header or mirror route {name!r} is still there, {though}",
                meaning="The requests that it matches still go to the canary side.",
                remedy=f"{_SYNC_AGAIN}; or delete that route by hand.",
            )
        for split in reading.splits:
            if split.weights.get(split.canary):
                yield _finding(
                    Problem.STUCK_WEIGHT,
                    patient,
                    what=f"{split.name} sends {split.share(split.canary):.3g}% to {split.canary}, {though}",
                    meaning="The next revision would get that traffic before its first step.",
                    remedy=f"Make sure that Git gives the canary a weight of 0. {_SYNC_AGAIN}.",
                )


def empty_pins(patient: Patient, pods_in: Callable[[str], list[Manifest] | None]) -> Iterator[Finding]:
    """`pods_in` gives a namespace's pods that have a hash, or None where they cannot be read."""
    if any(each.live and _is_scaled_to_zero(each.live) for each in patient.steerings):
        return
    for place, selector in _pinned_selectors(patient.live):
        pods = pods_in(_pods_namespace(patient))
        if pods is not None and not any(_lives(x) and selector.items() <= labels(x).items() for x in pods):
            yield _finding(
                Problem.EMPTY_PIN,
                patient,
                what=f"{place} is pinned to revision {selector[HASH_LABEL]}, and selects no pod",
                meaning="Every request that is sent there fails.",
                remedy=f"Remove {HASH_LABEL} from it, or see to it that its rollout's controller is running.",
            )


def _is_scaled_to_zero(rollout: Manifest) -> bool:
    return 0 in (dig(rollout, "spec", "replicas"), declared_replicas(rollout))


def _pinned_selectors(live: Manifest) -> list[tuple[str, dict[str, str]]]:
    selectors = [("its selector", dig(live, "spec", "selector"))]
    subsets = dig(live, "spec", "subsets", default=())
    selectors += [(f"the subset {dig(each, 'name')}", dig(each, "labels")) for each in subsets]
    return [(place, selector) for place, selector in selectors if dig(selector, HASH_LABEL)]


def _pods_namespace(patient: Patient) -> str:
    host = str(dig(patient.live, "spec", "host", default="")).split(".")
    return host[1] if host[2:3] == ["svc"] else patient.key.namespace


def _lives(pod: Manifest) -> bool:
    ended = dig(pod, "status", "phase") in ("Succeeded", "Failed")
    return not ended and "deletionTimestamp" not in pod["metadata"]


def _finding(problem: Problem, patient: Patient, **details: Any) -> Finding:
    return Finding(problem=problem, **patient.key._asdict(), **details)
