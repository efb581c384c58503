"""Which repositories an app may read, and which of them may see cede's logins. Settled before any fetch."""

import os

from cede.agent.sources.common.credentials import secret_setting
from cede.agent.sources.common.urls import Remote, display_url
from cede.config.apps.application import Application
from cede.config.argocd.logins import Logins
from cede.config.errors import SourceError
from cede.config.manifest import dig


def admit(app: Application, logins: Logins) -> None:
    if app.refusal:
        raise app.refusal.error()
    for source in app.sources:
        url, where = source.repo_url, display_url(source.repo_url)
        app.confinement.check_source(url, where)
        if logins.find(url, login_project(app)).has_credentials:
            continue
        if source.chart and _would_get_helm_password(url) and not names_trusted_host(app, url):
            place = "the cluster" if app.stored else "Git"
            what = f"the app {app.name} is defined in {place}, and would send the Helm password to this host"
            raise SourceError(what, where=where, hint="List who may have it in CEDE_HELM_PASSWORD_HOSTS.")


def login_project(app: Application) -> str:
    """Whose logins it may use. A confined app must not get another project's by defining a child in it."""
    named = (
        dig(app.generates.spec, "template", "spec", "project", default="") if app.generates else app.project
    )
    others = (each for each in app.confinement.projects if each.name != named)
    return "" if any(each.restricts_writes for each in others) else str(named)


def names_trusted_host(app: Application, url: str) -> bool:
    """Whoever can commit a child app must not be able to collect a token by naming their own server."""
    given = app.confinement.given_repos
    if given is None or not _is_https(url):  # Logins go over HTTPS alone.
        return True
    return Remote.parse(url).origin in {Remote.parse(each).origin for each in given if _is_https(each)}


def _would_get_helm_password(url: str) -> bool:
    unlisted = not os.environ.get("CEDE_HELM_PASSWORD_HOSTS", "").strip(", ")
    return unlisted and _is_https(url) and bool(secret_setting("CEDE_HELM_PASSWORD"))


def _is_https(url: str) -> bool:
    return url.lower().startswith("https://")
