"""Argo CD's cluster Secrets: where a destination is, and how to log in to it."""

import base64
import re
from dataclasses import dataclass, field
from typing import Any

import msgspec

from cede.config.apps.application import IN_CLUSTER_NAME, IN_CLUSTER_SERVER
from cede.config.argocd.fields import secret_fields
from cede.config.errors import ConfigError, UnsupportedError
from cede.config.files.place import Block, Place
from cede.config.manifest import Document, Manifest, Origin, annotations, labels
from cede.config.secrets import LAST_APPLIED_ANNOTATION

_PLUGIN_SETTING = re.compile(r"(AWS|AZURE|AAD|ARM|GOOGLE)_\w+")


class _Tls(Block, frozen=True):
    insecure: bool = False
    server_name: str = ""
    cert_data: str = ""
    key_data: str = ""
    ca_data: str = ""


class _Exec(Block, frozen=True):
    command: str
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    api_version: str = ""
    install_hint: str = ""


class _Config(Block, frozen=True):
    username: str = ""
    password: str = ""
    bearer_token: str = ""
    tls_client_config: _Tls = _Tls()
    aws_auth_config: Any = None
    exec_provider_config: _Exec | None = None
    proxy_url: str = ""


@dataclass(frozen=True)
class ClusterEntry:
    name: str
    server: str
    labels: dict[str, str] = field(default_factory=dict)  # Its Secret's, the secret-type label included.
    annotations: dict[str, str] = field(default_factory=dict)
    project: str = ""
    origin: str = field(default="", compare=False)  # Empty for the cluster that needs no Secret.
    config: str = field(default="", repr=False)

    @property
    def in_cluster(self) -> bool:
        return self.server == IN_CLUSTER_SERVER

    def kubeconfig(self, commands: tuple[str, ...] = ()) -> tuple[Manifest, Manifest]:
        """Its `cluster` and `user`, in a kubeconfig's words. `commands` are the programs that it may run."""
        place = Place(Origin(self.origin), notes=[], forgiving=True).at("config")
        try:
            config = place.convert(msgspec.json.decode(self.config.strip() or "{}"), _Config)
        except msgspec.DecodeError:
            raise place.error("is not JSON") from None
        tls = config.tls_client_config
        cluster = {
            "server": self.server,
            "insecure-skip-tls-verify": tls.insecure,
            "tls-server-name": tls.server_name,
            "certificate-authority-data": tls.ca_data,
            "proxy-url": config.proxy_url,
        }
        user = {
            "token": config.bearer_token.strip(),
            "username": config.username,
            "password": config.password,
            "client-certificate-data": tls.cert_data,
            "client-key-data": tls.key_data,
            "exec": _plugin(config, commands, place),
        }
        if not (config.bearer_token.isascii() and config.bearer_token.strip().isprintable()):
            raise place.at("bearerToken").error("is not a token")
        for name, text in (("caData", tls.ca_data), ("certData", tls.cert_data), ("keyData", tls.key_data)):
            try:
                base64.b64decode("".join(text.split()), validate=True)
            except ValueError:
                raise place.at("tlsClientConfig", name).error("is not base64") from None
        return {k: v for k, v in cluster.items() if v}, {k: v for k, v in user.items() if v}


IN_CLUSTER = ClusterEntry(IN_CLUSTER_NAME, IN_CLUSTER_SERVER)


def parse_cluster(document: Document) -> ClusterEntry:
    """Its `config` is read when an app is sent there, so that a fault in it stops only those apps."""
    fields = secret_fields(document)
    server = fields.get("server", "").strip().rstrip("/")
    if not server or "@" in server:
        raise ConfigError("a cluster Secret needs a `server`, with no login in it", where=document.origin)
    return ClusterEntry(
        name=fields.get("name", "").strip(),
        server=server,
        labels=labels(document.manifest),
        annotations={k: v for k, v in annotations(document.manifest).items() if k != LAST_APPLIED_ANNOTATION},
        project=fields.get("project", "").strip(),
        origin=str(document.origin),
        config=fields.get("config", ""),
    )


def _plugin(config: _Config, commands: tuple[str, ...], place: Place) -> Manifest | None:
    """Whoever may write a Secret must not thereby run programs as cede, or spend its cloud identity."""
    plugin, name = config.exec_provider_config, "execProviderConfig"
    if config.aws_auth_config is not None:
        name, at = "awsAuthConfig", place.at("awsAuthConfig")
        aws = {key.lower(): value for key, value in at.text_map(config.aws_auth_config).items()}
        flags = {"--cluster-name": "clustername", "--role-arn": "rolearn", "--profile": "profile"}
        given = (word for flag, key in flags.items() if aws.get(key) for word in (flag, aws[key]))
        plugin = _Exec("argocd-k8s-auth", ("aws", *given), api_version="client.authentication.k8s.io/v1beta1")
    if plugin is None:
        return None
    if plugin.command not in commands:
        hint = f"If you trust whoever writes these Secrets, pass --allow-cluster-command {plugin.command}."
        raise UnsupportedError(f"{name} runs a program, which is not allowed", where=place, hint=hint)
    if risky := [name for name in plugin.env if not _PLUGIN_SETTING.fullmatch(name)]:
        hint = "It could change what is run. Set it in cede's own environment."
        raise UnsupportedError(f"{name} may not set {risky[0]}", where=place, hint=hint)
    return {
        "command": plugin.command,
        "args": list(plugin.args),
        "env": [{"name": key, "value": value} for key, value in plugin.env.items()],
        "apiVersion": plugin.api_version,
        "installHint": plugin.install_hint,
        "interactiveMode": "Never",
    }
