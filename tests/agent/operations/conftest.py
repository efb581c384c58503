"""`runner` is the command line in one run of a test, and the agent in the other. They must agree (P11)."""

import pytest

from tests.agent.operations.runners import AgentRunner, CommandRunner, Hooks


@pytest.fixture(params=[CommandRunner, AgentRunner], ids=["command", "agent"])
def runner(request, app, sandbox, state_namespace):
    with request.param(app, sandbox, state_namespace) as running:
        yield running


@pytest.fixture
def hooks(cluster, namespace):
    return Hooks(cluster, namespace)
