"""Users' Lua health checks, from `argocd-cm` and from `--health-scripts`."""

from functools import lru_cache, partial
from pathlib import Path

import msgspec

from cede.agent.health.verdicts import Health, State
from cede.agent.workers import WorkerEnded, Workers
from cede.config.apps.argo.health_scripts import HealthScript, script_for
from cede.config.errors import CedeError, ConfigError
from cede.config.manifest import Manifest, ObjectKey
from cede.config.secrets import scrub

_SECONDS = 1.0  # Of the processor, for one object. Argo CD allows as much by the clock.
_LONGEST_MESSAGE = 2000


class Scripts:
    """Safe to share between threads. No process starts before a script has an object to judge."""

    def __init__(self, scripts: tuple[HealthScript, ...] = ()) -> None:
        self._for_kind = lru_cache(maxsize=4096)(partial(script_for, scripts))
        self._workers = Workers(Path(__file__).with_name("lua") / "child.py", "lupa", _SECONDS)

    def find(self, live: Manifest) -> HealthScript | None:
        return self._for_kind(*ObjectKey.of(live).group_kind)

    def run(self, script: HealthScript, live: Manifest) -> Health | None:
        """None if the script says nothing. One that is broken gives Unknown, and never an exception."""
        request = {"source": script.source, "open_libs": script.open_libs, "object": live}
        try:
            answer = self._workers.ask(msgspec.json.encode(request) + b"\n")
        except WorkerEnded as ended:
            answer = {"error": f"it did not finish in {_SECONDS:g} s" if ended.timed_out else "it crashed"}
        except CedeError as error:
            answer = {"error": error.what}
        if not answer:
            return None
        text = scrub(answer.get("error", answer.get("message", "")), live)[:_LONGEST_MESSAGE]
        if "error" not in answer:
            if answer["status"] in tuple(State):
                return Health(State(answer["status"]), text)
            text = f"its `status` is none of {', '.join(State)}"
        return Health(State.UNKNOWN, f"the health script for {script.target} failed: {text}")

    def close(self) -> None:
        self._workers.close()


def read_folder(root: Path) -> tuple[HealthScript, ...]:
    """`GROUP/KIND/health.lua`, or `KIND/health.lua` in the core group. `_` in a name is a wildcard."""
    scripts = []
    # Hidden folders hold Git's files, and the second copy in a mounted ConfigMap.
    for file in sorted([*root.glob("[!.]*/health.lua"), *root.glob("[!.]*/[!.]*/health.lua")]):
        try:
            source = file.read_text(encoding="utf-8-sig", errors="replace")
        except OSError as error:
            raise ConfigError(f"cannot read the file: {error.strerror}", where=file) from None
        target = file.parent.relative_to(root).as_posix().replace("_", "*")
        scripts.append(HealthScript(target, source, open_libs=True, from_folder=True))
    if not scripts:
        hint = "--health-scripts takes a folder that holds GROUP/KIND/health.lua."
        raise ConfigError("no health script found", where=root, hint=hint)
    return tuple(scripts)
