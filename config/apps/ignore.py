"""Ignore rules, as Argo CD's `ignoreDifferences` spells them."""

from dataclasses import dataclass

from cede.config.errors import CedeError


class JqFailure(CedeError):
    """A jq expression failed or ran too long on one object. The message quotes nothing from the object."""


@dataclass(frozen=True)
class IgnoreRule:
    label: str  # Names the rule in reports: "app.yaml:12 ignoreDifferences[0]".
    group: str = ""  # A glob; empty means the core group alone.
    kind: str = ""  # A glob.
    name: str = ""  # Exact; empty matches all.
    namespace: str = ""
    json_pointers: tuple[str, ...] = ()
    jq_path_expressions: tuple[str, ...] = ()
    managed_fields_managers: tuple[str, ...] = ()
    system_wide: bool = False  # From `argocd-cm`, so matching nothing in one app is no surprise.
