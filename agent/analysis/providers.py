"""One measurement from Prometheus or from a web server. It blocks, so `Flights` gives it a thread."""

import json
import os
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlencode

from cede.agent.analysis.http import FORM, ProviderError, Session
from cede.agent.analysis.masking import presentable
from cede.agent.analysis.state import Measurement
from cede.agent.analysis.verdicts import judge
from cede.agent.clock import Clock
from cede.config.analysis.condition_values import number
from cede.config.analysis.conditions import Evaluation
from cede.config.analysis.metrics import Metric
from cede.config.analysis.providers import Prometheus, Web, compile_json_path, timeout_of
from cede.config.durations import parse_duration
from cede.config.errors import CedeError
from cede.config.manifest import dig

ADDRESS_SETTING = "ARGO_ROLLOUTS_PROMETHEUS_ADDRESS"


def measure(metric: Metric, provider: Prometheus | Web, secrets: Sequence[str], clock: Clock) -> Measurement:
    session, value = Session(provider), ""
    try:
        result = (
            _fetch(provider, session) if isinstance(provider, Web) else _query(provider, session, clock())
        )
        value = result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)
        phase, message = judge(metric, result, clock())
    except CedeError as error:
        phase, message = "Error", str(error)
    hidden = [*secrets, *session.credentials]
    return Measurement(phase, clock(), presentable(value, hidden), presentable(message, hidden))


def _fetch(web: Web, session: Session) -> Any:
    if web.json_body is None:
        answer = session.request(web.method, web.url, web.body)
    else:
        answer = session.request(web.method, web.url, json.dumps(web.json_body), "application/json")
    if not answer.ok:
        raise ProviderError(f"the server answered HTTP {answer.status}")
    not_json = object()
    document = answer.json(not_json)
    if document is not_json:
        # An error page with status 200 must not slip past a condition that was meant for one field.
        if web.json_path.strip() not in ("", "{$}", "{.}"):
            raise ProviderError("the answer is not JSON, so `jsonPath` finds nothing")
        return answer.text
    # As text, because the library would take a JSON string for a document to parse.
    for match in compile_json_path(web.json_path).finditer(answer.text):
        return match.obj
    raise ProviderError("`jsonPath` matches nothing in the answer")


def _query(prometheus: Prometheus, session: Session, now: float) -> float | list[float]:
    address = prometheus.address.strip() or os.environ.get(ADDRESS_SETTING)
    if not address:
        raise ProviderError(f"the metric has no `address`, and {ADDRESS_SETTING} is not set")
    form: dict[str, Any] = {"query": prometheus.query, "timeout": timeout_of(prometheus)}
    url = f"{address.rstrip('/')}/api/v1/query"
    if span := prometheus.range_query:
        start, end = (number(Evaluation(now=now).value(text)) for text in (span.start, span.end))
        form |= {"start": start, "end": end, "step": parse_duration(span.step)}
        url += "_range"
    answer = session.request("POST", url, urlencode(form), FORM)
    if answer.status in (405, 501):  # Some proxies let only GET through.
        answer = session.request("GET", f"{url}?{urlencode(form)}")
    document = answer.json()
    if not answer.ok or dig(document, "status") != "success":
        reason = dig(document, "error", default="that is no query result")
        raise ProviderError(f"Prometheus answered HTTP {answer.status}: {reason}")
    return _samples(dig(document, "data", "resultType"), dig(document, "data", "result", default=[]))


def _samples(shape: Any, result: Any) -> float | list[float]:
    try:
        if shape == "scalar":
            return float(result[1])
        if shape == "vector":
            return [float(series["value"][1]) for series in result]
        if shape == "matrix":
            return [float(sample[1]) for series in result for sample in series["values"]]
    except (LookupError, TypeError, ValueError):
        pass
    raise ProviderError("the query's result is not a scalar, vector or matrix of numbers")
