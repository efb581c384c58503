"""Prometheus gauges, read from the agent's state at each scrape."""

import time
from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from cede.agent.controller.agent import Agent


class Gauges(Collector):
    def __init__(self, agent: Agent) -> None:
        self._agent = agent

    def collect(self) -> Iterator[GaugeMetricFamily]:
        yield from self._apps()
        yield from self._rollouts()
        agent = self._agent
        yield GaugeMetricFamily(
            "cede_replicas", "Agents that share the state namespace.", agent.members.count
        )
        broken = sum(len(each.reader.blind_spots()) + (not each.connected) for each in agent.targets())
        yield GaugeMetricFamily("cede_watches_broken", "Watches that are down or refused.", broken)
        backlog = _gauge("queue_backlog", "Work that is running or due.", "queue")
        for queue in agent.queues:
            backlog.add_metric([queue.name], queue.backlog)
        yield backlog

    def _apps(self) -> Iterator[GaugeMetricFamily]:
        names = ("app", "project", "sync_status", "health_status", "automated")
        info = _gauge("app_info", "Always 1, on the replica that holds the app.", *names)
        suspended = _gauge("app_suspended", "1 after `cede suspend`.", "app")
        held = _gauge("app_held", "1 while a suspension, a window or skip-reconcile stops syncs.", "app")
        contested = _gauge("app_contested_objects", "Objects that a controller keeps changing back.", "app")
        for report in self._agent.apps():
            if findings := report.findings:
                status, automated = findings.status, str(report.automated).lower()
                info.add_metric([report.name, report.project, status.status, status.health, automated], 1)
                suspended.add_metric([report.name], status.suspended)
                held.add_metric([report.name], bool(status.holds))
                contested.add_metric([report.name], len(findings.contested))
        yield from (info, suspended, held, contested)

    def _rollouts(self) -> Iterator[GaugeMetricFamily]:
        names = ("app", "namespace", "rollout")
        info = _gauge("rollout_info", "Always 1.", *names, "phase")
        weight = _gauge("rollout_canary_weight", "The canary's percentage, as read back.", *names)
        waiting = _gauge("rollout_waiting_for_user", "1 at a pause that has no duration.", *names)
        loans = _gauge("open_loans", "Routes that the rollout has on loan.", *names)
        age = _gauge("loan_age_seconds", "Age of an open loan.", *names, "route")
        for tracked in self._agent.rollouts.all():
            if status := tracked.status:
                labels = [tracked.app, tracked.key.namespace, tracked.key.name]
                info.add_metric([*labels, status.phase], 1)
                weight.add_metric(labels, status.weight)
                waiting.add_metric(labels, status.waiting_for_user)
                loans.add_metric(labels, len(status.loans))
                for route, since in status.loans.items():
                    age.add_metric([*labels, str(route)], max(time.time() - since, 0))
        yield from (info, weight, waiting, loans, age)


def _gauge(name: str, description: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"cede_{name}", description, labels=labels)
