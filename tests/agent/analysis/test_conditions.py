import contextlib
import math
import random

import pytest

from cede.agent.analysis.verdicts import judge
from cede.config.analysis.conditions import Evaluation, parse_condition
from cede.config.analysis.metrics import Metric
from cede.config.analysis.providers import Prometheus
from cede.config.errors import CedeError, ConfigError

NAN = math.nan
FORMS = [  # The condition, a result that meets it, and one that does not.
    ("result[0] >= 0.97", [0.97], [0.96]),
    ("result[-1] < .5e-1", [9, 0.01], [0.01, 9]),
    ("result == true", True, 1),
    ("result == 'true'", "true", True),
    ('result == "a\\"b\\u00e9"', 'a"b\u00e9', "ab"),
    ("result.ok && result.ratio >= 0.8", {"ok": True, "ratio": 1}, {"ok": False}),
    ("result.Status == -1", {"Status": -1}, {"Status": 1}),
    ("result['a-b'].count in [1, 2]", {"a-b": {"count": 2}}, {"a-b": {"count": 3}}),
    ("result not in ['down', 'sick']", "up", "sick"),
    ("len(result) == 0 || result[0] >= 0.97", [], [0.5]),
    ("len(result) > 0 && result[0] >= 0.97", [1], []),
    ("default(result, 0) < 3", None, 4),
    ("default(result.n, 5) == 5 and !isNil(result.m)", {"m": 0}, {"n": 1}),
    ("(result.a?.b ?? 7) == 7", {}, {"a": {"b": 1}}),
    ("result.a?.b.c.d == nil", {"x": 1}, {"a": {"b": {"c": {"d": 1}}}}),
    ("result.a?.[0].b == nil", {"x": 1}, {"a": [{"b": 1}]}),
    ("all(result, #?.a.b != 1)", [None], [{"a": {"b": 1}}]),
    ("0.5 < result <= 1 < 2", 1, 0.5),
    ("result in 200..299", 299, 300),
    ("2 ** 3 ** result == 512 and -2 ** -1 == -.5", 2, 3),
    ("'x' not in result.flags", {"ok": 1}, {"flags": ["x"]}),
    ("result.error contains 'fatal' or result.error matches 'x'", {"error": "fatal"}, {"ok": 1}),
    ("result.größe in [0x10, 2,] /* or so */ // Enough.", {"größe": 16}, {"größe": 10}),
    ("hasPrefix(result, 'a') && split(result, ',')[1] == 'b'", "a,b", "a,c"),
    ("all(values(result), # > 0) && 'a' in keys(result)", {"a": 1}, {"a": 0}),
    ("isNaN(result) || result >= 0.97", NAN, 0.5),
    ("isInf(result)", -math.inf, 1.0),
    ("max(result) < 0.1", [0.01, 0.02], [0.01, NAN]),
    ("all(result, # < 500)", [1, 2], [1, 500]),
    ("all(result.rows, {asFloat(.value) >= 90})", {"rows": [{"value": "90.5"}]}, {"rows": [{"value": "8"}]}),
    ("len(result[0].V) >= 2 and all(result[0].V, {# <= 0.1})", [{"V": [0, 0]}], [{"V": [0]}]),
    ("count(result, any(#, # > 1)) == 1", [[2], [0]], [[2], [2]]),
    ("mean(map(filter(result[1:], # > 0), # * 2)) == 4", [9, 1, 0, 3], [9, 1]),
    ("asInt(result) % 2 == 1", "7", "8"),
    ("1 + 2 * result ** 2 - 6 / 3 == 17", 3, 2),
    ("result > 5 || result > 1 && result < 0", 6, 2),
    ("not (result > 1) ? true : result == 9", 9, 2),
    ("trim(result) matches `^v\\d+$` and result contains '1'", " v1 ", "v2"),
]


@pytest.mark.parametrize(("condition", "meets", "misses"), FORMS, ids=[form[0] for form in FORMS])
def test_a_condition_tells_results_apart(condition, meets, misses):
    assert Evaluation(meets).holds(condition)
    assert not Evaluation(misses).holds(condition)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("result[0] >", "ends too early"),
        ("result = 1", "column 8"),
        ("reslt > 1", "unknown name at column 1"),
        ("__import__('os')", r"does not support the function __import__\(\)"),
        ("len(result, 1) > 0", "takes 1 argument"),
        ("1" * 5000, "longer than"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_condition_is_refused(text, complaint):
    with pytest.raises(ConfigError, match=complaint):
        parse_condition(text)


VERDICTS = {  # Success condition, failure condition, result, verdict.
    "no conditions": ("", "", [1.0], "Successful"),
    "success met": ("result > 1", "", 2, "Successful"),
    "success missed": ("result > 1", "", 0, "Failed"),
    "failure met": ("", "result > 1", 2, "Failed"),
    "failure missed": ("", "result > 1", 0, "Successful"),
    "failure outranks success": ("result > 1", "result > 1", 2, "Failed"),
    "neither met": ("result > 5", "result < 1", 2, "Inconclusive"),
    "not a truth value": ("result", "", 1, "Error"),
    "a list is no number": ("", "result == 0", [0.0], "Error"),
    "text is no number": ("result > 1", "", "2", "Error"),
    "attributes of Python are out of reach": ("result.__class__ != nil", "", "x", "Error"),
    "a chain is cut only at its question mark": ("", "result.a?.b.c == 1", {"a": {"x": 1}}, "Error"),
    "too long a range": ("1 in 0..result", "", 10**9, "Error"),
    "no data in a map": ("all(values(result.a), # < 1)", "", {"a": {}}, "Error"),
    "too deep": ("!" * 3000 + "true", "", 1, "Error"),
    "no data to index": ("result[0] > 1", "", [], "Error"),
    "no data, no conditions": ("", "", [], "Error"),
    "no data for all": ("all(result, # < 1)", "", [], "Error"),
    "no data for any": ("", "any(result, # > 1)", [], "Error"),
    "no data in a field": ("all(result.rows, # < 1)", "", {"rows": []}, "Error"),
    "no data to filter": ("len(filter(result, # > 1)) == 0", "", [], "Error"),
    "nothing left by a filter": ("all(filter(result, # > 1), # < 0)", "", [0], "Successful"),
    "no data for an inequality": ("result != 'down'", "", None, "Error"),
    "no data, allowed": ("len(result) == 0 || result[0] > 1", "", [], "Successful"),
    "no data, allowed by the failure condition": ("", "len(result) > 0 && result[0] > 1", [], "Successful"),
    "NaN misses success": ("result[0] > 1", "", [NAN], "Failed"),
    "NaN misses failure": ("", "result[0] > 1", [NAN], "Inconclusive"),
    "NaN under a negation": ("!(result[0] > 1)", "", [NAN], "Inconclusive"),
    "NaN is not infinite": ("", "isInf(result[0])", [NAN], "Inconclusive"),
    "NaN from a division": ("", "result.bad / result.all > 0.1", {"bad": 0, "all": 0}, "Inconclusive"),
    "NaN, no conditions": ("", "", [NAN], "Inconclusive"),
    "NaN, but another element was asked about": (
        "",
        "isNaN(result[0]) || result[1] > 1",
        [0, NAN],
        "Inconclusive",
    ),
    "NaN, allowed": ("isNaN(result[0]) || result[0] > 1", "", [NAN], "Successful"),
}


@pytest.mark.parametrize(("success", "failure", "result", "verdict"), VERDICTS.values(), ids=list(VERDICTS))
def test_verdict(success, failure, result, verdict):
    assert judge(Metric("m", Prometheus("up"), success, failure), result, 0)[0] == verdict


def test_no_mix_of_condition_and_result_raises_anything_unforeseen():
    rng, evaluated = random.Random(1), 0
    results = [result for _, *pair in FORMS for result in pair] + [10**400, [math.inf, -math.inf]]
    for condition, *_ in FORMS:
        for result in results:
            cut = rng.randrange(len(condition))
            for text in (condition, condition[:cut] + condition[cut + 1 :]):
                with contextlib.suppress(CedeError):
                    evaluated += Evaluation(result).holds(text) in (True, False)
    assert evaluated > 200
