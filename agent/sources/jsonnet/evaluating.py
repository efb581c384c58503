"""Evaluates the Jsonnet files of one folder, in one process and within one time limit."""

import json
import posixpath
import signal
from base64 import b64encode
from contextlib import ExitStack, suppress
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

from cede.agent.sources.common.job import Job, read_generated
from cede.agent.sources.common.processes import Process, timed_out, timeout
from cede.agent.sources.common.snapshot import Found
from cede.agent.sources.jsonnet.complaints import complaint
from cede.agent.workers import start_program
from cede.config.apps.source import Jsonnet
from cede.config.errors import SourceError
from cede.config.files.budget import MAX_FILE_BYTES, Cost
from cede.config.files.reading import Parsed
from cede.config.manifest import digest


class Evaluator:
    def __init__(self, job: Job, options: Jsonnet, cleanup: ExitStack) -> None:
        self._job, self._cleanup = job, cleanup
        # As in Argo CD: the last library wins, and the app's own folder is tried after them all.
        self._search = [*(lib.lstrip("/") for lib in reversed(options.libs)), job.folder.path]
        for lib in self._search:
            job.snapshot.find(lib)  # Refuses one that leads outside.
        self._variables: dict[str, dict[str, str]] = {}
        for kind, given in (("ext", options.ext_vars), ("tla", options.tlas)):
            for each in {each.name: each for each in given}.values():
                argument = f"{kind}_codes" if each.code else f"{kind}_vars"
                self._variables.setdefault(argument, {})[each.name] = job.substitute(each.value)
        # All that decides a file's output, apart from the files.
        self.inputs = digest([self._search, self._variables, version("gojsonnet")])

    def evaluate(self, path: str, file: Found) -> tuple[Parsed, list[str]]:
        """With every path that was tried for an import: a new file at one of them changes the output too."""
        snapshot, tried = self._job.snapshot, dict[str, None]()
        # Imported, so that it is read as any other file is, and its own imports start from its folder.
        text = f"import {json.dumps(posixpath.basename(path))}"
        answer = self._ask(path, {"file": path, "text": text, "variables": self._variables})
        while "import" in answer:
            answer = self._ask(path, self._import(path, answer["folder"], answer["import"], tried))
        if "error" in answer:
            raise complaint(answer["error"], path)
        return read_generated(answer["output"].encode(), file.path, snapshot.budget), list(tried)

    def _import(self, file: str, folder: str, wanted: str, tried: dict[str, None]) -> dict[str, str]:
        """Jsonnet cannot catch an error, so an import that fails ends the render."""
        snapshot, outside = self._job.snapshot, False
        for start in (folder, *self._search):
            path = posixpath.normpath(posixpath.join(start, wanted))
            if path.partition("/")[0] in ("", ".."):
                outside = True
                continue
            is_new, tried[path] = path not in tried, None
            if (data := snapshot.read_path(path)) is not None:
                snapshot.budget.spend(Cost(size=len(data) if is_new else 0), path)
                return {"path": path, "content": b64encode(data).decode()}
        if outside:
            raise SourceError(f"the import {wanted!r} is not inside the repository", where=file)
        hint = "Commit it, or name its folder in `directory.jsonnet.libs`."
        raise SourceError(f"the import {wanted!r} is not found from {folder or '.'}", where=file, hint=hint)

    def _ask(self, path: str, message: dict[str, Any]) -> Any:
        child = self._child
        assert child.stdin and child.stdout
        with suppress(BrokenPipeError):  # Reading tells why.
            child.stdin.write(json.dumps(message).encode() + b"\n")
            child.stdin.flush()
        if (line := child.stdout.readline()).endswith(b"\n"):
            return json.loads(line)
        if child.wait() == -signal.SIGALRM:
            raise timed_out("Jsonnet", path)
        self._job.supervisor.refuse_if_closed("Jsonnet", path)
        raise SourceError("Jsonnet ran out of memory, or crashed", where=path, hint="Look for endless data.")

    @cached_property
    def _child(self) -> Process:
        child = start_program(Path(__file__).with_name("child.py"), timeout(), MAX_FILE_BYTES)
        self._cleanup.enter_context(self._job.supervisor.watching(child, "Jsonnet", self._job.where))
        return child
