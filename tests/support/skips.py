"""A pytest plugin: with CI=true a skip is a failure, so that nothing goes untested unnoticed."""

import os

import pytest

_FORBIDDEN = "this machine forbids "


def skip_as_forbidden(what):
    """The one skip that CI accepts: for what no installation can provide, such as user namespaces."""
    pytest.skip(_FORBIDDEN + what)


def _fail_if_skipped(report):
    if os.environ.get("CI") == "true" and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2]
        if _FORBIDDEN not in reason:
            report.outcome, report.longrepr = "failed", f"A skip is a failure in CI. {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _fail_if_skipped((yield))
