"""Prometheus metrics. Counters are kept here; gauges are read from the agent's state at each scrape."""

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

if TYPE_CHECKING:
    from cede.agent.service.agent import Agent

_OUTCOMES = ("Succeeded", "Failed", "Error")
_SECONDS = (0.01, 0.05, 0.25, 1, 5, 15, 60, 300)


class Metrics:
    def __init__(self) -> None:
        registry = self.registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, description: str, *labels: str) -> Counter:
            return Counter(f"cede_{name}", description, labels, registry=registry)

        def seconds(name: str, description: str) -> Histogram:
            return Histogram(
                f"cede_{name}_duration_seconds", description, buckets=_SECONDS, registry=registry
            )

        self._syncs = counter("syncs", "Syncs by outcome.", "app", "outcome")
        self._fetches = counter("git_fetches", "Looks at a repository.", "repo")
        self._fetch_failures = counter("git_failures", "Looks at a repository that failed.", "repo")
        self.webhooks = counter("webhooks", "Webhook requests by the status of the answer.", "code")
        self.notifications = counter("notifications", "Notifications by result.", "result")
        self._sync_seconds = seconds("sync", "Time from a sync's start to its end, waits included.")
        self._fetch_seconds = seconds("git_fetch", "Time for a look at a repository.")
        self.passes = seconds("pass", "Time to compare an app, and to sync it if need be.")
        self.config_valid = Gauge("cede_config_valid", "0 while the -f files are broken.", registry=registry)

    def add_app(self, app: str) -> None:
        """A counter has to start at 0 for `increase` to see its first step."""
        for outcome in _OUTCOMES:
            self._syncs.labels(app, outcome)

    def remove_app(self, app: str) -> None:
        for outcome in _OUTCOMES:
            with suppress(KeyError):
                self._syncs.remove(app, outcome)

    def synced(self, app: str, outcome: str, seconds: float) -> None:
        self._syncs.labels(app, outcome).inc()
        self._sync_seconds.observe(seconds)

    def fetched(self, repo: str, seconds: float, *, failed: bool) -> None:
        self._fetches.labels(repo).inc()
        self._fetch_failures.labels(repo).inc(failed)
        self._fetch_seconds.observe(seconds)


class StateCollector(Collector):
    def __init__(self, agent: "Agent") -> None:
        self._agent = agent

    def collect(self) -> Iterator[GaugeMetricFamily]:
        yield from self._apps()
        yield from self._rollouts()
        agent = self._agent
        yield GaugeMetricFamily(
            "cede_replicas", "Agents that share the state namespace.", agent.members.count
        )
        broken = sum(len(site.watches.blind_spots()) + (not site.connected) for site in agent.sites())
        yield GaugeMetricFamily("cede_watches_broken", "Watches that are down or refused.", broken)
        backlog = _gauge("queue_backlog", "Work that is running or due.", "queue")
        for queue in agent.queues:
            backlog.add_metric([queue.name], queue.backlog)
        yield backlog

    def _apps(self) -> Iterator[GaugeMetricFamily]:
        names = ("app", "project", "sync_status", "health_status", "automated")
        info = _gauge("app_info", "Always 1, on the replica that keeps the app.", *names)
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
        for attendant in self._agent.attendants():
            if reading := attendant.reading:
                labels = [attendant.app, attendant.key.namespace, attendant.key.name]
                info.add_metric([*labels, reading.phase], 1)
                weight.add_metric(labels, reading.weight)
                waiting.add_metric(labels, reading.waiting_for_user)
                loans.add_metric(labels, len(reading.loans))
                for route, since in reading.loans.items():
                    age.add_metric([*labels, str(route)], max(time.time() - since, 0))
        yield from (info, weight, waiting, loans, age)


def _gauge(name: str, description: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"cede_{name}", description, labels=labels)
