"""The plugin generator: asks the server that a ConfigMap names, with the token that a Secret holds."""

import base64
import json

from cede.agent.analysis.http import ProviderError, Session
from cede.agent.apps.workspace import Workspace
from cede.config.analysis.providers import Endpoint, Header
from cede.config.apps.application import SET_SUFFIX, Application
from cede.config.apps.confinement import NotPermitted
from cede.config.appsets.parameters import Parameters, flattened
from cede.config.appsets.spec import Plugin
from cede.config.errors import SourceError
from cede.config.files.place import Place
from cede.config.manifest import Manifest, dig

_DEFAULT_TIMEOUT = 30
_NOT_FOUND = "Give it with -f. In the cluster, a Secret needs the label app.kubernetes.io/part-of=argocd."


class _Server(Endpoint, frozen=True, kw_only=True):
    seconds: int

    @property
    def time_limit(self) -> int:
        return self.seconds


def from_plugin(
    plugin: Plugin, place: Place, workspace: Workspace, app: Application, *, go: bool
) -> list[Parameters]:
    name, given = plugin.config_map_ref.name, {"parameters": plugin.input.parameters}
    settings = place.text_map(_found(workspace, "ConfigMap", name, place).get("data"))
    url, reference, seconds = (settings.get(key, "") for key in ("baseUrl", "token", "requestTimeout"))
    if not (url and reference.startswith("$") and (seconds or "0").isdecimal()):
        hint = "`token` is `$KEY` of argocd-secret, or `$SECRET:KEY`. `requestTimeout` is in whole seconds."
        raise place.error(f"the ConfigMap {name} needs `baseUrl`, and a `token` that names a Secret", hint)
    header = Header("Authorization", f"Bearer {_token(reference, workspace, app, place)}")
    session = Session(
        _Server(headers=(header,), seconds=int(seconds or 0) or _DEFAULT_TIMEOUT),
        lambda: workspace.settings.allow_local_analysis or not app.confinement.restricts,
    )
    body = json.dumps({"applicationSetName": app.name.removesuffix(SET_SUFFIX), "input": given})
    try:
        answer = session.request(
            "POST", f"{url.rstrip('/')}/api/v1/getparams.execute", body, "application/json"
        )
    except ProviderError as error:
        raise SourceError(f"the plugin {name} failed: {error.what}", where=place, hint=error.hint) from None
    output = dig(answer.json(), "output")
    rows = output["parameters"] or [] if isinstance(output, dict) and "parameters" in output else None
    # An answer without the list is no word that every app should go. Its text may quote the token.
    if not (answer.ok and isinstance(rows, list) and all(isinstance(each, dict) for each in rows)):
        what = f"the plugin {name} gave no list in output.parameters (HTTP {answer.status})"
        raise SourceError(what, where=place, hint="See the plugin's log.")
    return [(each if go else flattened(each)) | {"generator": {"input": given}} for each in rows]


def _token(reference: str, workspace: Workspace, app: Application, place: Place) -> str:
    name, _, key = reference[1:].rpartition(":")
    name = name or "argocd-secret"
    secret, projects = _found(workspace, "Secret", name, place), app.confinement.projects
    if app.confinement.restricts:
        binding = [each.name for each in projects if each.restricts_writes]
        if _value(secret, "project") != binding[0]:  # A tenant may have named the inner ones itself.
            what = f"a set in the project {binding[0]} may not use the Secret {name}"
            raise NotPermitted(what, where=place, hint=f"Use a Secret that holds `project: {binding[0]}`.")
    if not (token := _value(secret, key)):
        raise place.error(f"the Secret {name} lacks the key that the plugin's `token` names")
    return token


def _found(workspace: Workspace, kind: str, name: str, place: Place) -> Manifest:
    if (found := workspace.settings_object(kind, name)) is None:
        raise place.error(f"there is no {kind} {name}", _NOT_FOUND)
    return found


def _value(secret: Manifest, key: str) -> str:
    try:
        written = (
            dig(secret, "stringData", key) or base64.b64decode(dig(secret, "data", key, default="")).decode()
        )
    except (TypeError, ValueError):
        return ""
    return str(written).strip()
