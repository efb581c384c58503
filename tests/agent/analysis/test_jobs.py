import pytest

from cede.config.manifest import ObjectKey, labels, uid
from tests.support.waiting import wait_for
from tests.support.workloads import job


def smoke_test(image="app:1", spec=None, **fields):
    provider = {
        "metadata": {"labels": {"team": "shop"}},
        "spec": job("", "smoke", image)["spec"] | (spec or {}),
    }
    return {"name": "Smoke test", "provider": {"job": provider}, **fields}


@pytest.fixture
def jobs(cluster, namespace):
    return lambda: cluster.list("batch", "Job", namespace).items


def test_a_restart_finds_the_running_job(driver, kubelet, namespace, jobs):
    driver.define(smoke_test(spec={"ttlSecondsAfterFinished": 0}))
    driver.step()
    assert jobs() == []
    with kubelet.hold(namespace):
        driver.step()
        [started] = jobs()
        driver.restart()
        assert not driver.step().finished
    assert driver.measured().phase == "Successful"
    driver.stop()
    assert [uid(each) for each in jobs()] == [uid(started)]
    assert started["metadata"]["ownerReferences"][0]["uid"] == uid(driver.rollout)
    assert labels(started)["team"] == "shop"


def test_a_failed_job_fails_the_run(driver, kubelet, namespace):
    kubelet.fail(namespace)
    driver.define(smoke_test())
    assert driver.measured().phase == "Failed"
    assert "BackoffLimitExceeded" in driver.run.message


def test_each_measurement_has_a_job_and_old_ones_go(driver, clock, jobs):
    retention = [{"metricName": "Smoke", "limit": 1}]
    driver.define(smoke_test(count=2, interval="1m"), measurementRetention=retention)
    driver.measured()
    clock.advance(60)
    assert driver.measured(2).phase == "Successful"
    assert [each["metadata"]["name"][-2:] for each in jobs()] == ["-2"]


def test_an_image_that_cannot_be_pulled_is_inconclusive(driver, cluster, kubelet, namespace, jobs):
    hold = kubelet.hold(namespace)
    driver.define(smoke_test())
    driver.until(lambda _: hold.pods())
    [pod] = hold.pods()
    container = pod["status"]["containerStatuses"][0] | {"state": {"waiting": {"reason": "ErrImagePull"}}}
    cluster.patch(ObjectKey.of(pod), {"status": {"containerStatuses": [container]}}, subresource="status")
    assert driver.measured().phase == "Inconclusive"
    assert len(jobs()) == 1  # It holds the verdict until that is stored.
    driver.stop()
    assert jobs() == []


def test_a_job_that_the_server_refuses_is_an_error(driver):
    driver.define(smoke_test(spec={"backoffLimit": -1}, consecutiveErrorLimit=0))
    assert driver.measured().phase == "Error"
    assert "backoffLimit" in driver.run.message


def test_stopping_deletes_the_runs_own_job_and_no_lookalike(driver, cluster, kubelet, namespace, jobs):
    kubelet.hold(namespace)
    driver.define(smoke_test())
    driver.until(lambda _: jobs())
    lookalike = job(namespace, "lookalike")
    lookalike["metadata"]["labels"] = labels(jobs()[0])
    cluster.create(lookalike)
    assert driver.stop() == driver.stop()
    wait_for(lambda: [each["metadata"]["name"] for each in jobs()] == ["lookalike"], "the run's Job to go")
