"""Runs the command line in this process."""

import json
from dataclasses import dataclass
from unittest import mock

from click.testing import CliRunner

from cede.config.errors import CedeError


@dataclass(frozen=True)
class Outcome:
    exit_code: int
    stdout: str
    stderr: str

    @property
    def output(self):
        return self.stdout + self.stderr

    @property
    def json(self):
        return json.loads(self.stdout)


def run_cede(*arguments, env=None, input=None):
    """An exception that cede did not foresee fails the test with its own traceback."""
    from cede.agent.cli import main

    report = main.report_error

    def report_if_foreseen(error, **options):
        if not isinstance(error, CedeError | OSError):
            raise error
        report(error, **options)

    with mock.patch.object(main, "report_error", report_if_foreseen):
        result = CliRunner().invoke(
            main.cli,
            list(map(str, arguments)),
            env=env,
            input=input,
            catch_exceptions=False,
            prog_name="cede",
        )
    return Outcome(result.exit_code, result.stdout, result.stderr)
