"""Tests beside the real Argo Rollouts, istiod and Flagger. They run only when this folder is named."""

import pytest

from tests.peers import network
from tests.peers.processes import PEERS, lacking


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main():
    if len(missing := lacking()) == len(PEERS):
        raise pytest.UsageError(*(f"this run {reason}" for reason in missing.values()))
    network.enter()


def pytest_terminal_summary(terminalreporter):
    for reason in lacking().values():
        terminalreporter.line(f"This run {reason}", yellow=True)
