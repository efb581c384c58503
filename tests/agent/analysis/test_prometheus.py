import math
import time

import pytest

from cede.agent.analysis.providers.prometheus import ADDRESS_SETTING, PrometheusProvider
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
    return PrometheusProvider().measure(metric, (), time.time, lambda: True)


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


@pytest.mark.parametrize("refusal", [403, 405, 501])
def test_an_address_keeps_its_prefix_and_its_parameters(server, refusal):
    found = {"status": "success", "data": {"resultType": "scalar", "result": [0, "1"]}}
    server.answer = lambda request: (refusal, "") if request.method == "POST" else (200, found)
    assert once("up", {}, address=f"{server.url}/prom/?namespace=shop#graph").phase == "Successful"
    path = "/prom/api/v1/query?namespace=shop"
    assert [each.path for each in server.seen] == [path, f"{path}&query=up&timeout=30"]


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
