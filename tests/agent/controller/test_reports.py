"""What the agent can tell from memory, with the agent in this process."""

import threading
import time
from contextlib import contextmanager

from cede.agent.apps.loading import load_apps
from cede.agent.controller.agent import Agent, Options
from cede.agent.controller.configuration import Configuration
from cede.agent.kube.clock import timestamp
from cede.agent.rollout import control
from cede.config.apps.schedules import parse_cron
from cede.config.settings import Settings
from tests.agent.controller.steps import automate, phase
from tests.support.apps import secret
from tests.support.rollouts import host_level, pause, weight, with_image
from tests.support.waiting import wait_for


@contextmanager
def running(app, sandbox, state_namespace):
    settings = Settings(sandbox.kubeconfig, state_namespace=state_namespace, settle=0)
    options = Options(schedule=parse_cron("0 9 29 2 *", "Asia/Tokyo", "the test"))
    agent = Agent(Configuration(lambda: load_apps([app.file])), settings, options)
    thread = threading.Thread(target=agent.run)
    thread.start()
    try:
        yield agent
    finally:
        agent.stop()
        thread.join()


def test_status_diff_next_run_and_weights_are_read_without_a_request(app, sandbox, state_namespace, requests):
    workload, *routes = host_level(weight(20), pause(), weight(50), pause())
    key = app.key("Rollout", "web")
    automate(app)
    app.commit(workload, *routes, secret(password="hunter2"))
    with running(app, sandbox, state_namespace) as agent:

        def waits_at(percent):
            view = agent.rollout("shop", key).view
            return view.waiting_for_user and view.weight == percent

        def reported():
            return agent.app("shop"), agent.rollout("shop", key)

        wait_for(lambda: phase(app) == "Healthy")
        revision = app.commit(with_image(workload, "app:2"))
        assert agent.pushed([app.repo.url]) == 1
        wait_for(lambda: waits_at(20))
        control.promote(app.cluster, key)
        wait_for(lambda: waits_at(50))
        app.tamper("Secret", "login", lambda live: live["data"].update(password="aHVudGVyMw=="))
        wait_for(lambda: agent.app("shop").findings.status.status == "OutOfSync")

        def costs_nothing():
            reported()
            with requests() as made:
                reported()
            return all(each.resource == "leases" for each in made.all)

        wait_for(costs_nothing, "the agent to come to rest")
        report, rollout = reported()
    assert (report.rollouts, report.findings.status.synced_revision) == ((key,), revision)
    assert report.next_run > time.time() and timestamp(report.next_run).endswith("-02-29T00:00:00Z")
    assert [each.name for each in report.findings.diff.objects if not each.in_sync] == ["login"]
    assert "aHVudGVy" not in repr(report) and "hunter" not in repr(report)
    assert [each.percent for each in rollout.weights] == [0, 20, 50]
