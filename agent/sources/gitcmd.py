"""The one place that starts Git, through GitPython."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from typing import Any

from cede.agent.sources.credentials import Access
from cede.agent.sources.processes import Outcome, Process, Supervisor
from cede.agent.sources.urls import GIT_SCHEMES
from cede.config.errors import SourceError

NO_PROMPTS = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "GCM_INTERACTIVE": "never",
    "SSH_ASKPASS_REQUIRE": "never",
}

# Git sets these for its hooks. Inherited from one, they would point us at the user's own repository.
REPOSITORY_VARIABLES = (
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_DIR",
    "GIT_INDEX_FILE",
    "GIT_NAMESPACE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_QUARANTINE_PATH",
    "GIT_WORK_TREE",
)

_SETTINGS = (
    ("core.fsmonitor", "false"),
    ("core.hooksPath", os.devnull),
    ("gc.autoDetach", "false"),
    ("maintenance.autoDetach", "false"),
)


def start_git(arguments: Sequence[str], *, access: Access | None = None, piped: bool = False) -> Process:
    if not shutil.which("git"):
        raise SourceError("git is not on PATH", hint="Install Git 2.31 or later.")
    import git

    inherited = [f"-u{name}" for name in REPOSITORY_VARIABLES if name in os.environ]
    launcher: Any = git.Git()
    handle = launcher.execute(
        [*(["env", *inherited] if inherited else []), "git", *arguments],
        as_process=True,
        istream=subprocess.PIPE if piped else None,
        env=_environment(access or Access()),
        start_new_session=True,
    )
    # GitPython's handle would end only the process itself, and at a time of the collector's choosing.
    process: Process = handle.proc
    handle.proc = None
    return process


def run_git(supervisor: Supervisor, *arguments: str, where: str, access: Access | None = None) -> Outcome:
    return supervisor.run(lambda: start_git(arguments, access=access), task="git", where=where)


def _environment(access: Access) -> dict[str, str]:
    environment = {
        **NO_PROMPTS,
        "GIT_ALLOW_PROTOCOL": ":".join(GIT_SCHEMES),
        "GIT_NO_REPLACE_OBJECTS": "1",
        **access.environment,
    }
    given = os.environ.get("GIT_CONFIG_COUNT", "")
    count = int(given) if given.isdecimal() else 0
    for key, value in (*_SETTINGS, *access.settings):
        environment[f"GIT_CONFIG_KEY_{count}"] = key
        environment[f"GIT_CONFIG_VALUE_{count}"] = value
        count += 1
    return {**environment, "GIT_CONFIG_COUNT": str(count)}
