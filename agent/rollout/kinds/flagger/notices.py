"""The webhooks that only notify. They are sent in order, once, and never hold a rollout up."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from cede.agent.analysis.providers.web import WebProvider
from cede.agent.rollout.kinds.protocol import Report, Transition
from cede.config.analysis.metrics import Metric
from cede.config.errors import ConfigError
from cede.config.manifest import Manifest, ObjectKey
from cede.config.rollouts.flagger.checks import webhook
from cede.config.rollouts.flagger.schema import read_canary

_ENDINGS = {"RolloutCompleted": "Succeeded", "RolloutAborted": "Failed"}

_log = logging.getLogger(__name__)
_sender = ThreadPoolExecutor(1, thread_name_prefix="notice")  # The process waits for it before it exits.


def notify(
    canary: Manifest,
    transition: Transition,
    report: Report,
    phase: str,
    permits_local: Callable[[ObjectKey], bool],
) -> None:
    with suppress(ConfigError):  # The status reports it.
        analysis, revision = read_canary(canary).analysis, report.state.target
        event = {
            "eventMessage": transition.message,
            "eventType": "Warning" if transition.warning else "Normal",
            "timestamp": str(int(1000 * report.now)),
        }
        calls = [webhook(canary, x, revision, phase, **event) for x in analysis.hooks("event")]
        if (ending := _ENDINGS.get(transition.reason)) and report.revision > 1:
            calls += [webhook(canary, hook, revision, ending) for hook in analysis.hooks("post-rollout")]
        for call in calls:
            _sender.submit(_send, ObjectKey.of(canary), call, permits_local)


def _send(canary: ObjectKey, call: Metric, permits_local: Callable[[ObjectKey], bool]) -> None:
    for _ in range(call.error_limit + 1):
        answer = WebProvider().measure(call, (), time.time, lambda: permits_local(canary))
        if answer.phase == "Successful":
            return
        if answer.phase == "Failed":
            break
    _log.warning("%s: the webhook %s was not notified: %s", canary, call.name, answer.message)
