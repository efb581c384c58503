"""The same few steps, taken with the command line or by an agent."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from cede.agent.store.records import RecordStore
from cede.config.manifest import ObjectKey, dig, uid
from tests.support.agent import Agent
from tests.support.apps import annotated
from tests.support.waiting import wait_for
from tests.support.workloads import job

ONCE_MORE = {"limit": 1, "backoff": {"duration": "50ms"}}


class Hooks:
    """Makes hooks, and counts their runs from a watch, since each run deletes the one before."""

    def __init__(self, cluster, namespace):
        self._cluster, self._namespace, self._seen = cluster, namespace, Counter()
        self._since = cluster.list("batch", "Job", namespace).resource_version

    def job(self, name, phase, image="app:1", **marks):
        """A name that ends in a dash is a `generateName`."""
        made = job(self._namespace, name.rstrip("-"), image)
        if name.endswith("-"):
            made["metadata"] = {"generateName": name}
        return annotated(made, {"hook": phase} | {key.replace("_", "-"): x for key, x in marks.items()})

    def runs(self):
        """By name, or by `generateName`."""
        last = job(self._namespace, "end-of-count")
        last["spec"]["suspend"] = True
        marker, seen = self._cluster.create(last), self._seen
        for event in self._cluster.watch("batch", "Job", self._namespace, since=self._since, timeout=60):
            metadata = event.object["metadata"]
            if uid(event.object) == uid(marker):
                self._cluster.delete(ObjectKey.of(marker))
                self._since = metadata["resourceVersion"]  # The server forgets old versions.
                return dict(seen)
            if event.type == "ADDED" and metadata["name"] != "end-of-count":
                seen[metadata.get("generateName") or metadata["name"]] += 1
        raise AssertionError("the watch ended early")


class _Runner:
    def __init__(self, app, sandbox, state_namespace):
        self.app, self.sandbox, self.state_namespace = app, sandbox, state_namespace
        self.timeout = "60s"

    def __enter__(self):
        return self

    def summary(self):
        return RecordStore(self.sandbox.cluster, self.state_namespace).load(self.app.name).summary

    def phase(self):
        return dig(self.app.get("Rollout", "web"), "status", "phase")

    def sync(self):
        """Returns the stored outcome, which is empty where the sync waits for a promote."""
        self.begin()
        return self.outcome()


class CommandRunner(_Runner):
    def __enter__(self):
        self._pool = ThreadPoolExecutor(1)
        return self

    def __exit__(self, *_):
        self._pool.shutdown()

    def begin(self):
        self._sync = self._pool.submit(
            self.app.sync, "--wait", "--prune", "--timeout", self.timeout, expect=None
        )

    def outcome(self):
        ended, operation = self._sync.result(), self.summary().operation
        assert ended.exit_code == (operation.outcome == "Failed"), ended.output
        return operation.outcome

    def ask(self, verb):
        self.app.rollout(verb)
        return self.summary().operation.outcome


class AgentRunner(_Runner):
    agent = None

    def __exit__(self, *failure):
        if self.agent:
            self.agent.__exit__(*failure)

    def begin(self):
        if self.agent:
            self.agent.push(self.app.repo.url)
        else:
            self.app.configure(syncPolicy={"automated": {"prune": True}, "retry": {"limit": 0}})
            flags = "-f", self.app.file, "--timeout", self.timeout
            self.agent = Agent(self.sandbox, self.state_namespace, *flags).__enter__()

    def outcome(self):
        def rests():
            operation = self.summary().operation
            if (
                operation is None
                or operation.request.revision != self.app.repo.git("rev-parse", "HEAD").strip()
            ):
                return False
            waits = self.agent.metric("cede_rollout_waiting_for_user") and self.phase() == "Paused"
            return operation.outcome or (waits and operation.awaited[:1] == (self.app.key("Rollout", "web"),))

        self.agent.until(rests, "the sync to end, or to wait for a promote")
        return self.summary().operation.outcome

    def ask(self, verb):
        self.app.cede("rollout", verb, "web", "-n", self.app.namespace, "--settle", "0")
        return wait_for(lambda: self.summary().operation.outcome, "the sync to end")
