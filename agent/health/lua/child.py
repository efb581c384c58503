"""The program that runs health scripts. It imports nothing of cede's, so that it starts quickly.

A request is a line of JSON. Each gets a new Lua state, so no script leaves anything for the next.
"""

import json
import os
import re
import resource
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

_LUA_MEMORY = 64 * 2**20
_MEMORY = 512 * 2**20
# Argo CD's Lua is 5.1 with the `goto` of 5.2, and some of its own scripts use that.
_GOTO = re.compile(r"::\s*\w+\s*::")


def main() -> None:
    limit = float(sys.argv[1])
    sys.path[:] = sys.argv[2:]
    from lupa import lua51, lua52

    sandbox = Path(__file__).with_name("sandbox.lua").read_bytes()
    _confine()
    print("{}", flush=True)
    while line := sys.stdin.buffer.readline():
        request = json.loads(line)
        jumps = "goto" in request["source"] and _GOTO.search(request["source"])
        try:
            answer = _answer(lua52 if jumps else lua51, sandbox, request, limit)
        except MemoryError:
            answer = {"error": "not enough memory"}
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(json.dumps(answer), flush=True)


def _confine() -> None:
    os.environ.clear()
    os.environ["TZ"] = "UTC0"
    # The default action ends the process: no `pcall` catches it, and no pattern match outlasts it.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])
    for kind, most in ((resource.RLIMIT_AS, _MEMORY), (resource.RLIMIT_CORE, 0), (resource.RLIMIT_NOFILE, 0)):
        with suppress(ValueError, OSError):  # It is lower already, or macOS does not have it.
            resource.setrlimit(kind, (most, most))


def _answer(library: Any, sandbox: bytes, request: dict[str, Any], limit: float) -> dict[str, str]:
    """Only Lua's own tables, strings and numbers go in, so there is no object of Python's to start from."""
    lua = library.LuaRuntime(
        encoding=None, register_eval=False, register_builtins=False, max_memory=_LUA_MEMORY
    )
    live = lua.table_from(_for_lua(request["object"]), recursive=True)
    signal.setitimer(signal.ITIMER_PROF, limit)
    answer = lua.execute(sandbox, _for_lua(request["source"]), request["open_libs"], live)
    return {name.decode(): text.decode(errors="replace") for name, text in answer.items()}


def _for_lua(tree: Any) -> Any:
    """As in Argo CD, a null in a list leaves no hole."""
    if isinstance(tree, dict):
        return {_for_lua(name): _for_lua(value) for name, value in tree.items() if value is not None}
    if isinstance(tree, list):
        return [_for_lua(item) for item in tree if item is not None]
    if isinstance(tree, str):
        return tree.encode(errors="replace")
    return tree if isinstance(tree, bool) else float(tree)


if __name__ == "__main__":
    main()
