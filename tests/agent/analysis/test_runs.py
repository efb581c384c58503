import threading

import msgspec
import pytest

from cede.config.errors import ConfigError
from cede.config.manifest import ObjectKey
from tests.agent.analysis.specs import secret_argument, web
from tests.support.waiting import wait_for


def test_measurements_follow_the_clock_and_survive_a_restart(driver, server, clock):
    driver.define(web(server.url, successCondition="result.ok", initialDelay="30s", interval="1m", count=2))
    driver.step()
    assert driver.wake_in == 0
    driver.step()
    assert (driver.wake_in, server.seen) == (30, [])
    clock.advance(30)
    driver.measured()
    wait_for(lambda: driver.woken == [ObjectKey.of(driver.rollout)], "the engine to be woken")

    driver.restart()
    clock.advance(20)
    assert (driver.step().phase, driver.wake_in) == ("Running", 40)
    clock.advance(40)
    run = driver.measured(2)
    assert (run.phase, driver.wake_in, len(server.seen)) == ("Successful", None, 2)
    assert [x.value for x in run.metrics[0].measurements] == ['{"ok": true}'] * 2


def test_a_result_that_could_not_be_stored_is_neither_lost_nor_measured_again(driver, server):
    driver.define(web(server.url, successCondition="!result.ok"))
    stored = driver.step()
    lost = driver.measured()
    driver.run = stored
    assert driver.step() == lost
    assert lost.message == 'the metric probe failed once (limit 0): !result.ok is false for {"ok": true}'
    assert len(server.seen) == 1
    assert driver.stop() == lost


def test_a_slow_provider_delays_no_other(driver, server):
    gate = threading.Event()
    server.answer = lambda request: (200, {"ok": request.path == "/slow" and gate.wait(60)})
    slow = web(f"{server.url}/slow", "slow", {"timeoutSeconds": 120})
    driver.define(slow, web(server.url, "quick", successCondition="result.ok"))
    try:
        run = driver.until(lambda run: run.finished)
    finally:
        gate.set()
    assert run.phase == "Failed"
    assert [x.taken for x in run.metrics] == [0, 1]


def test_errors_are_retried_and_then_end_the_run(driver, server, clock):
    server.answer = lambda _: (503, "")
    driver.define(web(server.url))
    for count in range(1, 5):
        assert "retrying the metric probe" in driver.measured(count).message
        clock.advance(driver.wake_in)
    run = driver.measured(5)
    assert (run.phase, run.metrics[0].measurements[-1].at - run.started_at) == ("Error", 40)
    assert "5 times in a row: the server answered HTTP 503" in run.message


def test_a_missing_template_is_waited_for(driver, server, clock):
    assert "waiting for AnalysisTemplate" in driver.step().message
    driver.define(web(server.url))
    clock.advance(driver.wake_in)
    assert driver.until(lambda run: run.finished).phase == "Successful"


def test_a_secret_that_never_comes_ends_the_run(driver, clock):
    driver.define(web(), args=[secret_argument()])
    for _ in range(4):
        assert not driver.step().finished
        clock.advance(driver.wake_in)
    assert driver.step().phase == "Error"
    assert "login: it does not exist" in driver.run.message


def test_an_unsupported_provider_ends_the_run_at_once(driver):
    driver.define({"name": "m", "provider": {"wavefront": {"query": "x"}}})
    assert (driver.step().phase, driver.wake_in) == ("Error", None)
    assert "wavefront" in driver.run.message


def test_stopping_an_endless_run_is_a_success(driver, server):
    driver.define(web(server.url, interval="1m"))
    assert not driver.measured().finished
    assert driver.stop().phase == "Successful"


def test_a_newer_format_is_refused(driver):
    driver.run = msgspec.structs.replace(driver.step(), format=2)
    with pytest.raises(ConfigError, match="Upgrade cede"):
        driver.step()


def test_a_secret_is_sent_but_never_stored(driver, server, cluster, namespace, capfd):
    token = 'hunter2/"&x'
    metadata = {"name": "login", "namespace": namespace}
    cluster.create(
        {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"token": token + "\n"}}
    )
    server.answer = lambda request: (200, {"padding": "x" * 270, "echo": request.headers["X-Who"]})
    header = {"headers": [{"key": "X-Who", "value": "{{args.token}}"}]}
    driver.define(
        web(server.url, "echoed-{{args.token}}", header, successCondition="result.echo == `{{args.token}}`"),
        web("{{args.token}}", "bad address"),
        args=[secret_argument()],
        dryRun=[{"metricName": "."}],
    )
    run = driver.until(lambda run: all(metric.taken for metric in run.metrics))
    assert server.seen[0].headers["X-Who"] == token
    assert "***" in run.metrics[0].measurements[0].value
    assert "hunt" not in repr(run) + "".join(capfd.readouterr())
