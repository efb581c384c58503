import pytest

from cede.agent.analysis.state import Measurement, MetricState, Run
from cede.agent.analysis.verdicts import add_measurement, conclude, due_at
from cede.config.analysis.metrics import read_metric
from cede.config.files.place import Place
from cede.config.manifest import Origin
from tests.agent.analysis.specs import web

PHASES = {"S": "Successful", "F": "Failed", "I": "Inconclusive", "E": "Error"}
SEQUENCES = {  # Each ends at its last measurement, and no sooner.
    "the count is reached": ({"count": 3}, "SSS", "Successful"),
    "one failure is too many by default": ({"count": 3}, "SF", "Failed"),
    "failures up to the limit": ({"count": "3", "failureLimit": "2"}, "FFS", "Successful"),
    "failures need not be in a row": ({"failureLimit": 1}, "FSSF", "Failed"),
    "inconclusive past the limit": ({"inconclusiveLimit": 1}, "ISI", "Inconclusive"),
    "errors do not use up the count": ({"count": 2}, "EEEESEEEES", "Successful"),
    "the fifth error in a row": ({}, "EEEEE", "Error"),
    "a streak of successes": ({"failureLimit": -1, "consecutiveSuccessLimit": 2}, "SFSESS", "Successful"),
    "no streak within the count": (
        {"count": 3, "failureLimit": 1, "consecutiveSuccessLimit": 2},
        "SFS",
        "Inconclusive",
    ),
    "no streak, and no failure limit": (
        {"count": 2, "failureLimit": -1, "consecutiveSuccessLimit": 2},
        "FS",
        "Failed",
    ),
    "endless": ({}, "S" * 30, "Running"),
}


def metric(**fields):
    return read_metric(web(interval="1m", **fields), Place(Origin("test")))


@pytest.mark.parametrize(("fields", "letters", "verdict"), SEQUENCES.values(), ids=list(SEQUENCES))
def test_a_metric_ends(fields, letters, verdict):
    state = MetricState("probe", "web")
    for letter in letters:
        assert state.phase == "Running"
        state = add_measurement(metric(**fields), state, Measurement(PHASES[letter]))
    assert state.phase == verdict
    assert (state.taken, len(state.measurements)) == (len(letters), min(len(letters), 10))


def test_the_interval_runs_from_the_last_measurement_and_errors_are_retried_sooner():
    delayed, state = metric(initialDelay="30s"), MetricState("probe", "web")
    assert due_at(delayed, state, 100) == 130
    assert due_at(delayed, add_measurement(delayed, state, Measurement("Successful", 135)), 100) == 195
    assert due_at(delayed, add_measurement(delayed, state, Measurement("Error", 135)), 100) == 145


@pytest.mark.parametrize(
    ("phases", "dry", "verdict"),
    [
        (("Successful", "Running"), False, "Running"),
        (("Inconclusive", "Running"), False, "Inconclusive"),
        (("Inconclusive", "Error"), False, "Error"),
        (("Error", "Failed"), False, "Failed"),
        (("Failed", "Successful"), True, "Successful"),
    ],
)
def test_a_run_takes_the_worst_verdict_that_counts(phases, dry, verdict):
    metrics = MetricState("a", "web", phases[0], dry_run=dry), MetricState("b", "web", phases[1])
    assert conclude(Run(1, "id", 0, metrics=metrics)).phase == verdict
