"""The only module that uses the kubernetes library: kubeconfig, authentication and transport."""

import os
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import urllib3
import yaml
from kubernetes.client import ApiClient, Configuration
from kubernetes.client.exceptions import ApiException
from kubernetes.config import ConfigException, kube_config, load_incluster_config

from cede.agent.cluster.errors import Unreachable
from cede.config.errors import ClusterError

IN_CLUSTER = "in-cluster"
_CONNECT_TIMEOUT = 5.0
_POOL_SIZE = 64
_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


@dataclass(frozen=True)
class Context:
    name: str
    cluster: str
    server: str
    namespace: str


class Connection:
    """Sends single requests, with fresh credentials. It knows nothing of objects or retries."""

    def __init__(self, kubeconfig: Path | str | None, context: str | None, user_agent: str) -> None:
        self._configuration = Configuration()
        self.context = _configure(self._configuration, kubeconfig, context)
        self._configuration.retries = False
        self._configuration.connection_pool_maxsize = _POOL_SIZE
        self._client = ApiClient(self._configuration)
        self._user_agent = user_agent
        self._credentials = threading.Lock()

    def send(
        self, method: str, target: str, headers: Mapping[str, str], body: Any, timeout: float
    ) -> urllib3.BaseHTTPResponse:
        """The response with its body unread, whatever its status."""
        sent = {"User-Agent": self._user_agent, **headers}
        with self._credentials:
            if token := self._configuration.get_api_key_with_prefix("BearerToken"):
                sent["Authorization"] = token
        try:
            reply = self._client.call_api(
                method, self.context.server + target, sent, body, None, (_CONNECT_TIMEOUT, timeout)
            )
        except (urllib3.exceptions.HTTPError, ApiException) as error:
            raise self.unreachable(error) from None
        response: urllib3.BaseHTTPResponse = reply.response
        return response

    def unreachable(self, error: Exception) -> Unreachable:
        cause = error.__cause__ if isinstance(error.__cause__, OSError) else error
        reason = getattr(cause, "strerror", None) or getattr(cause, "reason", None) or cause
        return Unreachable(
            f"cannot reach the cluster ({' '.join(str(reason).split())})",
            where=self.context.server,
            hint=f"Check that it is up and that context {self.context.name!r} is the one you mean.",
        )

    def close(self) -> None:
        self._client.rest_client.close()


def contexts(kubeconfig: Path | str | None) -> list[Context]:
    """The kubeconfig's contexts, the current one first; none where there is no kubeconfig."""
    files = _files(kubeconfig)
    if not files:
        return []
    documents = [_read(file) for file in files]
    # As in kubectl, the first file to set a thing wins.
    servers = {
        entry.get("name"): (entry.get("cluster") or {}).get("server", "")
        for document in reversed(documents)
        for entry in document.get("clusters") or []
    }
    found = {}
    for document in reversed(documents):
        for entry in document.get("contexts") or []:
            name, body = entry.get("name", ""), entry.get("context") or {}
            cluster, namespace = body.get("cluster", ""), body.get("namespace") or "default"
            found[name] = Context(name, cluster, servers.get(cluster, "").rstrip("/"), namespace)
    current = _current_context(documents)
    return sorted(found.values(), key=lambda context: context.name != current)


def _configure(configuration: Any, kubeconfig: Path | str | None, wanted: str | None) -> Context:
    files = _files(kubeconfig)
    if not files:
        return _configure_in_cluster(configuration, wanted)
    where = os.pathsep.join(map(str, files))
    known = {context.name: context for context in contexts(kubeconfig)}
    name = wanted or _current_context([_read(file) for file in files])
    if name not in known:
        what = f"there is no context {name!r}" if name else "no context is current"
        raise ClusterError(
            what, where=where, hint=f"Pass --context with one of: {', '.join(known) or 'none'}."
        )
    try:
        merged = kube_config.KubeConfigMerger(where).config
        merged.value["current-context"] = name
        kube_config.KubeConfigLoader(merged, name, config_base_path=None).load_and_set(configuration)
    except (ConfigException, OSError, ValueError) as error:
        raise ClusterError(f"cannot use context {name!r}: {error}", where=where) from None
    return known[name]


def _configure_in_cluster(configuration: Any, wanted: str | None) -> Context:
    if wanted not in (None, IN_CLUSTER) or "KUBERNETES_SERVICE_HOST" not in os.environ:
        hint = "Pass --kubeconfig or set KUBECONFIG. `cede sandbox` starts a cluster to try things on."
        raise ClusterError("no kubeconfig was found", hint=hint)
    try:
        load_incluster_config(configuration)
        namespace = _POD_NAMESPACE.read_text().strip()
    except (ConfigException, OSError) as error:
        raise ClusterError(f"cannot use the pod's ServiceAccount: {error}") from None
    return Context(IN_CLUSTER, IN_CLUSTER, configuration.host, namespace)


def _files(kubeconfig: Path | str | None) -> list[Path]:
    if kubeconfig:
        if not Path(kubeconfig).is_file():
            raise ClusterError("no such kubeconfig file", where=kubeconfig, hint="Check --kubeconfig.")
        return [Path(kubeconfig)]
    names = os.environ.get("KUBECONFIG") or "~/.kube/config"
    paths = [Path(name).expanduser() for name in names.split(os.pathsep) if name]
    return [path for path in paths if path.is_file() and path.stat().st_size]


def _read(file: Path) -> dict[str, Any]:
    try:
        document = yaml.safe_load(file.read_bytes())
    except (yaml.YAMLError, OSError):
        document = None  # The parser's message would quote a line, which may hold a token.
    if not isinstance(document, dict):
        raise ClusterError("this is not a readable kubeconfig", where=file, hint="Try `kubectl config view`.")
    return document


def _current_context(documents: list[dict[str, Any]]) -> str:
    return next((str(name) for document in documents if (name := document.get("current-context"))), "")
