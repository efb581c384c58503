"""How Git logs in. Secrets travel in the environment, never in arguments or in the cache."""

import os
import shlex
from dataclasses import dataclass, field
from pathlib import Path

from cede.agent.sources.common.urls import Remote
from cede.config.errors import ConfigError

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

_HELPER = (
    '!f() { test "$1" != get || '
    'printf "username=%s\\npassword=%s\\n" "$CEDE_LOGIN_NAME" "$CEDE_LOGIN_SECRET"; }; f'
)


@dataclass(frozen=True)
class Access:
    """The Git settings and environment for one remote."""

    settings: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    environment: dict[str, str] = field(default_factory=dict, repr=False)
    secrets: tuple[str, ...] = field(default=(), repr=False)


def secret_setting(name: str) -> str:
    """The variable `name`, or the file that `name`_FILE points to. Read each time, so that it can rotate."""
    value = os.environ.get(name, "")
    if not value and (file := os.environ.get(f"{name}_FILE")):
        try:
            value = Path(file).read_text(errors="replace")
        except OSError as error:
            raise ConfigError(f"cannot read the file: {error.strerror}", where=f"{name}_FILE") from None
    if not value.strip().isprintable():
        raise ConfigError("the value must be a single line", where=name)
    return value.strip()


def may_log_in(remote: Remote, setting: str, *, trusted: bool) -> bool:
    """Over HTTPS, to the hosts that a comma-separated setting names; if it is not set, to trusted ones."""
    hosts = os.environ.get(setting, "").lower().replace(",", " ").split()
    return remote.scheme == "https" and (remote.host in hosts if hosts else trusted)


def http_access(remote: Remote, *, trusted: bool) -> Access:
    """`trusted` says that a given Application named this host, rather than a file in a repository."""
    may_have_token = may_log_in(remote, "CEDE_GIT_TOKEN_HOSTS", trusted=trusted)
    password = remote.password or (secret_setting("CEDE_GIT_TOKEN") if may_have_token else "")
    if not password and not remote.username:
        return Access()
    username = remote.username or os.environ.get("CEDE_GIT_USERNAME") or "x-access-token"
    # Git asks a helper of this section for this origin alone, so a redirect elsewhere gets nothing.
    section = f"credential.{remote.origin}"
    # An empty helper drops the user's own, which would store the password. A lone name may be a token
    # or an account: the user's helpers are asked first, and then it is tried with no password.
    first = (f"{section}.helper", "") if password else (f"{section}.username", username)
    return Access(
        (first, (f"{section}.helper", _HELPER)),
        {"CEDE_LOGIN_NAME": username, "CEDE_LOGIN_SECRET": password},
        (password or username,),
    )


def ssh_command(configured: str = "", key: str = "", hosts: str = "", *, insecure: bool = False) -> str:
    """The user's SSH command (`configured` is core.sshCommand), made to check host keys and never ask."""
    program = os.environ.get("GIT_SSH_COMMAND") or configured or shlex.quote(os.environ.get("GIT_SSH", "ssh"))
    options = ["-o", "BatchMode=yes", "-o", f"StrictHostKeyChecking={'no' if insecure else 'yes'}"]
    if insecure:
        options += ["-o", f"UserKnownHostsFile={os.devnull}"]
    if hosts:
        options += ["-o", f'GlobalKnownHostsFile="{hosts}"']
    if key := key or os.environ.get("CEDE_GIT_SSH_KEY_FILE", ""):
        options += ["-o", "IdentitiesOnly=yes", "-i", str(Path(key).absolute())]
    if known_hosts := os.environ.get("CEDE_GIT_KNOWN_HOSTS_FILE"):
        options += ["-o", f'UserKnownHostsFile="{Path(known_hosts).absolute()}"']
    return f"{program} {shlex.join(options)}"
