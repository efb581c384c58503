"""Hands the logins of Secrets to Helm in files, which keeps them off its command line."""

import base64
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from cede.agent.sources.common.storage import file_name
from cede.config.argocd.logins import Address, Login


def repository_fields(scratch: Path, login: Login) -> dict[str, Any]:
    """What an entry of repositories.yaml says of TLS."""
    login.check_supported()
    pair = _file(scratch, login.certificate)
    fields = {
        "certFile": pair,
        "keyFile": pair,
        "caFile": _file(scratch, login.authorities),
        "insecure_skip_tls_verify": login.insecure,
    }
    return {name: value for name, value in fields.items() if value}


def registry_environment(scratch: Path, logins: Mapping[str, Login]) -> dict[str, str]:
    """`logins` is by URL."""
    auths = {
        Address.of(url).host: {"auth": base64.b64encode(f"{x.username}:{x.password}".encode()).decode()}
        for url, x in logins.items()
        if x.password and Address.of(url).scheme == "oci"
    }
    text = msgspec.json.encode({"auths": auths}).decode()
    return {"HELM_REGISTRY_CONFIG": _file(scratch, text)} if auths else {}


def registry_flags(scratch: Path, login: Login) -> list[str]:
    fields = repository_fields(scratch, login)
    flags = {"--ca-file": "caFile", "--cert-file": "certFile", "--key-file": "keyFile"}
    files = [f"{flag}={fields[name]}" for flag, name in flags.items() if name in fields]
    return [*files, "--insecure-skip-tls-verify"] if login.insecure else files


def _file(scratch: Path, text: str) -> str:
    if not text:
        return ""
    (path := scratch / f"login-{file_name(text)}").write_text(text)
    return str(path)
