"""What the story is played on: a repository, the real commands, and a watch on the route."""

import os
import subprocess
import sys
import textwrap
import threading
from contextlib import suppress
from pathlib import Path

import click

from cede.agent.kube.client import Cluster
from cede.config.errors import CedeError
from cede.config.manifest import Manifest, ObjectKey

NAMESPACE = "shop"
ROUTE = ObjectKey("networking.istio.io", "VirtualService", NAMESPACE, "shop")
_APPLICATION = f"""\
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {{name: shop}}
spec:
  source: {{repoURL: repo, path: .}}
  destination: {{name: in-cluster, namespace: {NAMESPACE}}}
  syncPolicy:
    automated: {{selfHeal: true}}
"""
_WIDTH = 96
_BAR = 40
_PATIENCE = 180


class FalseClaim(CedeError):
    """The cluster does not bear out something that the demo says."""


class Stage:
    def __init__(self, cluster: Cluster, kubeconfig: Path, folder: Path) -> None:
        self.cluster, self.folder, self.manifests = cluster, folder, folder / "repo" / "shop.yaml"
        self.canary_weights: list[int] = []  # Of every stored version of the route.
        self._seen = threading.Condition()
        self._seen_version = ""
        # None of the user's own settings, clusters or Git identity has a say.
        self.environment = {
            name: value for name, value in os.environ.items() if not name.startswith(("CEDE_", "GIT_"))
        }
        self.environment |= {
            "KUBECONFIG": str(kubeconfig),
            "CEDE_CACHE_DIR": str(folder / "cache"),
            "CEDE_SETTLE": "500ms",
        }
        self.environment |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        self.manifests.parent.mkdir()
        (folder / "app.yaml").write_text(_APPLICATION)
        self._git("init", "--quiet", "--initial-branch=main")
        self._git("config", "user.name", "cede demo")
        self._git("config", "user.email", "demo@example.invalid")
        since = cluster.list(ROUTE.group, ROUTE.kind, NAMESPACE).resource_version
        threading.Thread(target=self._watch, args=[since], daemon=True).start()

    def scene(self, title: str, text: str) -> None:
        click.secho(f"\n{title}", bold=True)
        click.echo(textwrap.fill(text, _WIDTH))

    def commit(self, message: str, text: str) -> None:
        self.manifests.write_text(text)
        self._git("add", "--all")
        self._git("commit", "--quiet", "--message", message)
        click.secho(f'  $ git commit -m "{message}"', fg="cyan")

    def edit(self, message: str, old: str, new: str) -> None:
        self.commit(message, self.manifests.read_text().replace(old, new))

    def cede(self, command: str, *, expect: int = 0) -> str:
        click.secho(f"  $ cede {command}", fg="cyan")
        arguments = [sys.executable, "-m", "cede.agent.cli", *command.split()]
        done = subprocess.run(
            arguments,
            cwd=self.folder,
            env=self.environment,
            capture_output=True,
            text=True,
            timeout=_PATIENCE,
        )
        self.route()
        click.echo(textwrap.indent(done.stdout, "    "), nl=False)
        if done.returncode != expect:
            raise FalseClaim(
                f"`cede {command}` exited with {done.returncode}, not {expect}", hint=done.stderr.strip()
            )
        return done.stdout

    def check(self, claim: str, holds: object) -> None:
        if not holds:
            raise FalseClaim(f"this is not so: {claim}")
        click.secho(f"  ✓ {claim}", fg="green")

    def route(self) -> Manifest:
        """The live route, once the watch has shown every version up to it."""
        live = self.cluster.get(ROUTE) or {}
        with self._seen:
            self._seen.wait_for(
                lambda: not live or self._seen_version == live["metadata"]["resourceVersion"], _PATIENCE
            )
        return live

    def _watch(self, since: str) -> None:
        with suppress(CedeError):  # The sandbox has stopped.
            for event in self.cluster.watch(ROUTE.group, ROUTE.kind, NAMESPACE, since=since, timeout=900):
                if event.type in ("ADDED", "MODIFIED"):
                    self._note(event.object)

    def _note(self, route: Manifest) -> None:
        stable, canary = (each.get("weight", 0) for each in route["spec"]["http"][0]["route"])
        if [canary] != self.canary_weights[-1:]:
            filled = _BAR * canary // 100
            bar = click.style("░" * (_BAR - filled), fg="blue") + click.style("█" * filled, fg="yellow")
            click.echo(f"    stable {stable:>3} {bar} {canary:<3} canary")
        with self._seen:
            self.canary_weights.append(canary)
            self._seen_version = route["metadata"]["resourceVersion"]
            self._seen.notify_all()

    def _git(self, *arguments: str) -> None:
        subprocess.run(
            ["git", *arguments],
            cwd=self.manifests.parent,
            env=self.environment,
            check=True,
            timeout=_PATIENCE,
        )
