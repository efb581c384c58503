from concurrent.futures import ThreadPoolExecutor

import jq
import pytest

from cede.agent.apps.jq.worker import JqWorker
from cede.config.apps.ignore import JqFailure
from cede.config.errors import ConfigError
from cede.config.manifest import clone

OBJECT = {"a": [{"n": 0}, {"n": 1}, {"n": 2}, {"n": 3}], "nothing": None, "data": {"k": "hunter2"}}


@pytest.fixture(scope="module")
def worker():
    running = JqWorker(0.3)
    yield running
    running.close()


@pytest.mark.parametrize(
    ("expression", "expected"),
    {
        ".data.k": [("data", "k")],
        ".nothing": [("nothing",)],
        ".absent, .nothing.x, .a[9], .absent[]?": [],
        ".a[-1]": [("a", 3)],
        ".a[1:3]": [("a", 1), ("a", 2)],
        ".a[-2:][0].n": [("a", 2, "n")],
        ".a[:1], .a[0]": [("a", 0)],
        ".a[] | select(.n > 2) | .n # a comment": [("a", 3, "n")],
    }.items(),
)
def test_paths_are_those_that_del_deletes(worker, expression, expected):
    assert worker.paths(expression, OBJECT) == expected
    left = clone(OBJECT)
    for *parents, last in sorted(expected, reverse=True):
        node = left
        for step in parents:
            node = node[step]
        del node[last]
    assert left == jq.compile(f"del({expression}\n)").input_value(OBJECT).first()


@pytest.mark.parametrize(
    "expression",
    [".a[", "", "nosuch", ".a)] | [(.b", 'import "x" as $x; .a', 'include "x"; .a', ".a\0.b"],
)
def test_what_does_not_compile_is_a_config_error(worker, expression):
    with pytest.raises(ConfigError, match="is not valid"):
        worker.check(expression)


@pytest.mark.parametrize(
    ("expression", "reason"),
    {
        ".absent[]": r"write `\[\]\?`",
        ".data.k[]": "not a list or a map",
        "error(.data.k)": "withheld",
        ".data.k | tonumber": "withheld",
        ".data.k | ascii_upcase": "not a position",
        "input": "not available",
        '"x" | modulemeta': "not available",
        ".data.k | halt_error": "not available",
        "until(false; .)": "did not finish in 0.3 s",
    }.items(),
)
def test_a_failure_quotes_no_value_and_spares_the_next_call(worker, expression, reason, capfd):
    with pytest.raises(JqFailure, match=reason) as failure:
        worker.paths(expression, OBJECT)
    assert "hunter2" not in f"{failure.value}{capfd.readouterr()}".lower()
    assert worker.paths(".data", OBJECT) == [("data",)]


def test_memory_is_bounded_and_the_environment_is_empty(monkeypatch):
    monkeypatch.setenv("WANTED", "data")
    worker = JqWorker(30)
    assert worker.paths('.[env.WANTED // "a"], .[$ENV.WANTED // "a"]', OBJECT) == [("a",)]
    with pytest.raises(JqFailure, match="out of memory"):
        worker.paths('select("x" * 1000000000 | length > 0)', OBJECT)
    worker.close()


def test_threads_get_their_own_answers(worker):
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda n: worker.paths(".[]", {str(n): 1}), range(100)))
    assert answers == [[(str(n),)] for n in range(100)]
