"""The `web` provider, which also calls a Canary's webhooks."""

import json
from typing import Any

from cede.agent.analysis.http import ProviderError, Rejected, Session
from cede.agent.analysis.providers.remote import RemoteProvider
from cede.agent.analysis.state import Phase
from cede.config.analysis.json_paths import compile_json_path
from cede.config.analysis.metrics import Metric
from cede.config.analysis.providers import Web


class WebProvider(RemoteProvider[Web]):
    def fetch(self, settings: Web, session: Session, now: float) -> Any:
        body, content_type = settings.body, ""
        if settings.json_body is not None:
            body, content_type = json.dumps(settings.json_body), "application/json"
        answer = session.request(settings.method, settings.url, body, content_type)
        if answer.status not in settings.good_statuses:
            failure = ProviderError if settings.retries(answer.status) else Rejected
            raise failure(f"the server answered HTTP {answer.status}")
        not_json = object()
        if answer.json(not_json) is not_json:
            # An error page with status 200 must not slip past a condition that was meant for one field.
            if settings.json_path.strip() not in ("", "{$}", "{.}"):
                raise ProviderError("the answer is not JSON, so `jsonPath` finds nothing")
            return answer.text
        # As text, because the library would take a JSON string for a document to parse.
        for match in compile_json_path(settings.json_path).finditer(answer.text):
            return match.obj
        raise ProviderError("`jsonPath` matches nothing in the answer")

    def judge(self, metric: Metric, result: Any, now: float) -> tuple[Phase, str]:
        if not metric.success_condition and not metric.failure_condition:
            return "Successful", ""  # Its status code was the answer.
        return super().judge(metric, result, now)
