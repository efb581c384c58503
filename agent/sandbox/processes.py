"""Child processes that never outlive their owner."""

import contextlib
import os
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from cede.agent.sandbox.errors import SandboxError

# Reads a pipe that the kernel closes however the owner dies, SIGKILL included, then ends the whole group.
_WATCHDOG = 'read -r _; rm -rf -- "$1"; kill -s KILL 0'
# Below the range that outgoing connections draw from, so that a restarted server finds its port free.
_PORTS = range(20000, 32000)


class PortTakenError(SandboxError):
    """Someone took a port between the look and the listen."""


def free_port() -> int:
    """A loopback port that nothing listened on a moment ago."""
    for port in random.SystemRandom().sample(_PORTS, 200):
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise SandboxError(f"no free loopback port between {_PORTS.start} and {_PORTS.stop}")


@dataclass(frozen=True)
class Child:
    process: subprocess.Popen[bytes]
    log: Path

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def wait_until(self, ready: Callable[[], object], timeout: float = 180) -> None:
        deadline = time.monotonic() + timeout
        while not ready():
            self.check()
            if time.monotonic() > deadline:
                raise SandboxError(
                    f"{self.log.stem} was not ready after {timeout:g}s", hint=self._last_words()
                )
            time.sleep(0.05)

    def check(self) -> None:
        """Raise, with the end of its log, if the process has exited."""
        if (status := self.process.poll()) is not None:
            error = PortTakenError if "address already in use" in self.output() else SandboxError
            raise error(f"{self.log.stem} exited with status {status}", hint=self._last_words())

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def _last_words(self) -> str:
        return "\n  ".join(line[:300] for line in self.output().strip().splitlines()[-3:])


class ProcessGroup:
    """A private scratch directory and the processes that use it. `close`, or the owner's death, ends both."""

    def __init__(self) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="cede-sandbox-"))
        self._children: list[Child] = []
        # In a group of their own, Ctrl-C reaches only the owner, who may still need them to finish its work.
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, "watchdog", self.directory],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )

    def start(self, program: Path, arguments: Sequence[str], env: dict[str, str] | None = None) -> Child:
        """Run `program` with only `env`: the user's ETCD_* and proxy settings must not steer it."""
        log = self.directory / f"{program.name}.log"
        with log.open("wb") as output:
            try:
                process = subprocess.Popen(
                    [program, *arguments],
                    cwd=self.directory,
                    env={"PATH": os.environ.get("PATH", os.defpath), **(env or {})},
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    process_group=self._watchdog.pid,
                )
            except OSError as error:
                raise SandboxError(f"cannot be run: {error.strerror}", where=program) from error
        self._children.append(Child(process, log))
        return self._children[-1]

    def close(self) -> None:
        if self._watchdog.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._watchdog.pid, signal.SIGKILL)
        for child in self._children:
            child.kill()
        self._watchdog.communicate()
        shutil.rmtree(self.directory, ignore_errors=True)
