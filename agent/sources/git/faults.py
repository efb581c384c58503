"""Words the failure of a fetch."""

import re
from collections.abc import Iterable

from cede.agent.sources.common.urls import Remote, display_url
from cede.config.argocd.logins import NO_LOGIN, Login
from cede.config.errors import SourceError

_LOGIN_HINT = "Set CEDE_GIT_TOKEN (and CEDE_GIT_USERNAME), or set up a Git credential helper."
_REMOTE_FAULTS = (
    (
        r"Host key verification failed",
        "the server's SSH host key is unknown or has changed",
        "Verify the key, and add it to known_hosts or to the file that CEDE_GIT_KNOWN_HOSTS_FILE names.",
    ),
    (
        r"UNPROTECTED PRIVATE KEY",
        "SSH will not use a key file that other users can read",
        "Give the file mode 0400.",
    ),
    (
        r"Permission denied \(",
        "the server refused the SSH key",
        "Set CEDE_GIT_SSH_KEY_FILE, or add the key to ssh-agent.",
    ),
    (r"could not read (Username|Password)", "the repository needs a login, or does not exist", _LOGIN_HINT),
    (r"Authentication failed|error: 40[13]", "the server refused the credentials", _LOGIN_HINT),
    (
        r"certificate",
        "the server's TLS certificate is not trusted",
        "If a private authority issued it, name that authority's file in GIT_SSL_CAINFO.",
    ),
    (
        r"not appear to be a git repository|repository .*not found|is this a git repository",
        "there is no Git repository here",
        "Check the URL. It must name the repository's root; a folder inside it goes in the path.",
    ),
    (r"Could not resolve host", "the host name does not resolve", "Check the URL and your DNS."),
    (
        r"Failed to connect|Connection (refused|timed out)|unable to connect|Network is unreachable",
        "cannot connect to the server",
        "Check the URL and your network.",
    ),
)


def remote_fault(complaint: str, remote: Remote, login: Login = NO_LOGIN) -> SourceError | None:
    """The error for a failure that is clearly not the cache's."""
    unquoted = re.sub(r"'[^'\n]*'", "''", complaint)  # URLs and ref names must not match a pattern.
    if login.has_credentials and re.search(r"error: 30\d", unquoted):
        hint = "Write the URL that it redirects to, in the Application and the Secret. Is `.git` missing?"
        return SourceError(
            "the server redirects, and a Secret's login does not follow", where=remote, hint=hint
        )
    for pattern, what, hint in _REMOTE_FAULTS:
        if re.search(pattern, unquoted, re.IGNORECASE):
            refused = login.has_credentials and what.startswith("the server refused")
            return SourceError(what, where=remote, hint=f"Check {login.origin}." if refused else hint)
    return None


def fetch_error(
    complaint: str, remote: Remote, secrets: Iterable[str], login: Login = NO_LOGIN
) -> SourceError:
    lines = complaint.strip().splitlines() or ["no reason given"]
    line = next((line for line in lines if line.startswith(("fatal:", "error:"))), lines[-1])
    for secret in secrets:
        line = line.replace(secret, "***")
    reason = "".join(filter(str.isprintable, display_url(line.removeprefix("fatal: "))))
    return remote_fault(complaint, remote, login) or SourceError(
        f"cannot fetch: {reason[:300]}", where=remote
    )
