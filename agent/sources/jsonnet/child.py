"""The program that evaluates Jsonnet. It imports nothing of cede's, and opens no file of the repository.

Each message is a line of JSON. It is sent a file, asks for each import, and answers `output` or `error`.
"""

import base64
import json
import os
import resource
import signal
import sys
from contextlib import suppress
from typing import Any

_MEMORY = 768 * 2**20  # Less than the agent's pod has.


def main() -> None:
    # The default action ends the process even in the middle of a call into Go.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    signal.setitimer(signal.ITIMER_REAL, float(sys.argv[1]))
    most_output = int(sys.argv[2])
    sys.path[:] = sys.argv[3:]
    # Not RLIMIT_AS: Go reserves far more addresses than it uses.
    for kind, most in ((resource.RLIMIT_DATA, _MEMORY), (resource.RLIMIT_CORE, 0)):
        with suppress(ValueError, OSError):  # It is lower already.
            resource.setrlimit(kind, (most, most))
    # Go reads these as it loads. It would collect garbage too late, and start a thread for each core.
    os.environ.update(GOMEMLIMIT=str(_MEMORY // 2), GOMAXPROCS="2")
    while line := sys.stdin.readline():
        print(json.dumps(_evaluate(json.loads(line), most_output)), flush=True)


def _evaluate(request: dict[str, Any], most_output: int) -> dict[str, str]:
    import _gojsonnet

    try:
        text = _gojsonnet.evaluate_snippet(
            request["file"], request["text"], import_callback=_import, **request["variables"]
        )
    except (RuntimeError, ValueError) as error:
        return {"error": str(error)[:100_000]}
    tree = json.loads(text)
    items = [each for each in (tree if isinstance(tree, list) else [tree]) if each is not None]
    output = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
    if len(output) > most_output:
        return {"error": f"its output is larger than {most_output >> 20} MiB"}
    return {"output": output}


def _import(folder: str, path: str) -> tuple[str, bytes]:
    print(json.dumps({"folder": folder, "import": path}), flush=True)
    answer = json.loads(sys.stdin.readline())
    return answer["path"], base64.b64decode(answer["content"])


if __name__ == "__main__":
    main()
