"""The requests that cede made, by the API server's own account."""

import json
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import parse_qs, urlsplit

from tests.support.waiting import wait_for

_WRITING_VERBS = {"create", "update", "patch", "delete", "deletecollection"}
_QUESTION_GROUPS = {"authorization.k8s.io", "authentication.k8s.io"}  # POSTed, but nothing is stored.


@dataclass(frozen=True)
class Request:
    verb: str
    resource: str  # The plural, such as "configmaps". Empty for discovery.
    subresource: str
    namespace: str
    name: str
    dry_run: bool
    is_write: bool
    code: int | None  # None for a watch that is still open.
    uri: str

    @classmethod
    def of(cls, event):
        target = event.get("objectRef", {})
        dry_run = "dryRun" in parse_qs(urlsplit(event["requestURI"]).query)
        stores = event["verb"] in _WRITING_VERBS and target.get("apiGroup") not in _QUESTION_GROUPS
        return cls(
            event["verb"],
            *(target.get(part, "") for part in ("resource", "subresource", "namespace", "name")),
            dry_run=dry_run,
            is_write=stores and not dry_run,
            code=event.get("responseStatus", {}).get("code"),
            uri=event["requestURI"],
        )


class Requests:
    """Filled when the block ends. Reading it sooner is an error, not an empty list."""

    all: list[Request]

    @property
    def writes(self):
        """Every attempt to store something, refused or not, Leases included."""
        return [request for request in self.all if request.is_write]

    @property
    def writes_except_leases(self):
        return [request for request in self.writes if request.resource != "leases"]

    @property
    def dry_runs(self):
        return [request for request in self.all if request.dry_run]


@contextmanager
def record_requests(sandbox, user_agent="cede/"):
    """The server logs a request before it serves it, so whatever was answered in the block is in the log."""
    requests = Requests()
    start = sandbox.audit_log.stat().st_size
    yield requests
    received = [
        event["auditID"]
        for event in _events(sandbox.audit_log, start)
        if event["stage"] == "RequestReceived" and event.get("userAgent", "").startswith(user_agent)
    ]

    def outcomes_logged():
        latest = {event["auditID"]: event for event in _events(sandbox.audit_log, start)}
        requests.all = [Request.of(latest[audit_id]) for audit_id in received]
        return all(request.code or request.verb == "watch" for request in requests.all)

    wait_for(outcomes_logged, "the audit log to hold each request's outcome")


def _events(log, start):
    with log.open("rb") as file:
        file.seek(start)
        whole_lines = file.read().split(b"\n")[:-1]
    # The first line is a fragment if `start` fell in the middle of a write.
    return [json.loads(line) for line in whole_lines if line.startswith(b'{"kind":"Event"')]
