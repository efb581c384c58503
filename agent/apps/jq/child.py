"""The program that `JqWorker` starts. It imports nothing of cede's, so that it starts quickly.

A request is two lines of JSON: an expression, then an object, or nothing to only compile it.
"""

import json
import math
import os
import re
import resource
import signal
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

_MEMORY = 512 * 2**20
_COMPILE_SECONDS = 5.0
_UNAVAILABLE = ("input", "inputs", "input_filename", "modulemeta", "get_search_list", "halt", "halt_error")
# After this, `import` and `include` are syntax errors.
_PRELUDE = "".join(f'def {name}: error("unavailable"); ' for name in _UNAVAILABLE)
_PRELUDE += "def env: {}; {} as $ENV | "
# jq's own messages quote the data, so only these fixed phrases leave this process.
_REASONS = {
    "Cannot iterate over null": "it iterates over a field that is absent; write `[]?` in place of `[]`",
    "Cannot iterate": "it iterates over something that is not a list or a map",
    "Cannot index": "it looks into a value of another type; `?` after the step allows that",
    "Invalid path expression": "it gives a value, not a position in the object",
    "unavailable": "it asks for input, files or modules, which are not available",
}


def main() -> None:
    limit = float(sys.argv[1])
    sys.path[:] = sys.argv[2:]
    _compile(".")  # Loads the library while files can still be opened.
    _confine()
    print("{}", flush=True)
    while line := sys.stdin.buffer.readline():
        answer = _answer(json.loads(line), sys.stdin.buffer.readline().decode().strip(), limit)
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(json.dumps(answer), flush=True)


def _confine() -> None:
    os.environ.clear()
    os.environ["HOME"] = os.devnull  # jq would load ~/.jq.
    # The default action ends the process even in the middle of a call into C.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])
    for kind, most in ((resource.RLIMIT_AS, _MEMORY), (resource.RLIMIT_CORE, 0), (resource.RLIMIT_NOFILE, 0)):
        with suppress(ValueError, OSError):  # It is lower already, or macOS does not have it.
            resource.setrlimit(kind, (most, most))


def _answer(expression: str, text: str, limit: float) -> dict[str, Any]:
    signal.setitimer(signal.ITIMER_PROF, _COMPILE_SECONDS)
    try:
        program = _compile(expression)
    except ValueError as error:
        first = str(error).partition("\n")[0].removeprefix("jq: error: ")
        return {"invalid": re.sub(r" (\(Unix shell.*|at <top-level>.*)", "", first)[:200]}
    if not text:
        return {"paths": []}
    tree = json.loads(text)
    signal.setitimer(signal.ITIMER_PROF, limit)
    try:
        (paths,) = program.input_text(text).all()
        return {"paths": list(dict.fromkeys(found for path in paths for found in _existing(tree, path, ())))}
    except (ValueError, TypeError, OverflowError) as error:
        reasons = (reason for start, reason in _REASONS.items() if str(error).startswith(start))
        return {"failed": next(reasons, "jq raised an error, which is withheld as it may quote a Secret")}


@lru_cache(maxsize=256)
def _compile(expression: str) -> Any:
    import jq

    if "\0" in expression:
        raise ValueError("it holds a NUL character")
    jq.compile(f"{_PRELUDE}{expression}")  # Alone first, so that it cannot close the bracket below.
    return jq.compile(f"{_PRELUDE}[path({expression}\n)]")


def _existing(
    node: Any, path: list[Any], at: tuple[str | int, ...], window: range | None = None
) -> Iterator[tuple[str | int, ...]]:
    """Where jq's path leads. `window` is the part of the list `node` that a slice has selected."""
    if not path:
        yield from [at] if window is None else ((*at, index) for index in window)
        return
    step, rest = path[0], path[1:]
    if isinstance(node, dict) and isinstance(step, str) and step in node:
        yield from _existing(node[step], rest, (*at, step))
    elif isinstance(node, list):
        window = range(len(node)) if window is None else window
        if isinstance(step, dict):
            start, end = step.get("start"), step.get("end")
            part = window[start and math.floor(start) : end and math.ceil(end)]
            yield from _existing(node, rest, at, part)
        elif isinstance(step, int | float) and -len(window) <= int(step) < len(window):
            index = window[int(step)]
            yield from _existing(node[index], rest, (*at, index))


if __name__ == "__main__":
    main()
