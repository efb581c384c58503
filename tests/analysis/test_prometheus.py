import math
import time

import pytest

from cede.agent.analysis.providers import ADDRESS_SETTING, measure
from cede.config.analysis.metrics import read_metric
from cede.config.files.place import Place
from cede.config.manifest import Origin
from tests.support.prometheus import Prometheus


@pytest.fixture(scope="module")
def prometheus():
    with Prometheus() as running:
        running.set("ratio", 0.99, app="good")
        running.set("ratio", math.nan, app="idle")
        yield running


def written(query, conditions, **settings):
    return {"name": "success", "provider": {"prometheus": {"query": query, **settings}}, **conditions}


def once(query, conditions, **settings):
    metric = read_metric(written(query, conditions, **settings), Place(Origin("test")))
    return measure(metric, metric.provider, (), time.time)


QUERIES = {
    "vector": ('ratio{app="good"}', {"successCondition": "result[0] >= 0.97"}, "Successful", "[0.99]"),
    "scalar": ('scalar(ratio{app="good"})', {"successCondition": "result > 1"}, "Failed", "0.99"),
    "infinity": ("1 / 0", {"failureCondition": "result > 1"}, "Failed", "Infinity"),
    "no data": ("absent_series", {"failureCondition": "any(result, # < 1)"}, "Error", "[]"),
    "no data, allowed": ("absent_series", {"successCondition": "len(result) == 0"}, "Successful", "[]"),
    "NaN": ('ratio{app="idle"}', {"failureCondition": "result[0] < 0.9"}, "Inconclusive", "[NaN]"),
    "text": ('"words"', {}, "Error", ""),
}


@pytest.mark.parametrize(("query", "conditions", "phase", "value"), QUERIES.values(), ids=list(QUERIES))
def test_a_query_is_judged(prometheus, query, conditions, phase, value):
    found = once(query, conditions, address=prometheus.url)
    assert (found.phase, found.value) == (phase, value)


def test_a_bad_query_shows_the_servers_reason(prometheus):
    assert "parse error" in once("sum(", {}, address=prometheus.url).message


def test_a_range_query_gives_one_flat_list(prometheus):
    span = {"start": 'now() - duration("2m")', "end": "now()", "step": "50s"}
    assert once("vector(2)", {}, address=prometheus.url, rangeQuery=span).value == "[2.0, 2.0, 2.0]"


def test_the_address_may_come_from_the_environment(prometheus, monkeypatch):
    monkeypatch.delenv(ADDRESS_SETTING, raising=False)
    assert ADDRESS_SETTING in once("1", {}).message
    monkeypatch.setenv(ADDRESS_SETTING, prometheus.url + "/")
    assert once("1", {}).phase == "Successful"


def test_a_release_that_turns_bad_fails_its_run(prometheus, driver, clock):
    fields = {"successCondition": "result[0] >= 0.95", "interval": "1m"}
    metric = written('ratio{app="{{args.app}}"}', fields, address=prometheus.url)
    driver.define(metric, args=[{"name": "app", "value": "web"}])
    prometheus.set("ratio", 0.99, app="web")
    assert driver.measured().phase == "Running"
    prometheus.set("ratio", 0.5, app="web")
    clock.advance(60)
    assert driver.measured(2).phase == "Failed"
    assert "result[0] >= 0.95 is false for [0.5]" in driver.run.message
