"""`cede demo`."""

import tempfile
from pathlib import Path

import click

from cede.agent.cli.output import tell


@click.command("demo")
def command() -> None:
    """Watch a canary and its hand-back in a sandbox. It never touches your own cluster.

    Each claim is checked against the sandbox's API server, and a false one exits with 1.

    \b
    Example:
      cede demo
    """
    from cede.agent.demo import story
    from cede.agent.demo.metrics import metrics_server
    from cede.agent.demo.stage import NAMESPACE, FalseClaim, Stage
    from cede.agent.sandbox.sandbox import Sandbox

    click.echo("Starting a real Kubernetes API server on loopback. Its pods and metrics are stand-ins.")
    with (
        Sandbox() as sandbox,
        tempfile.TemporaryDirectory(prefix="cede-demo-") as folder,
        metrics_server(sandbox.cluster, story.CANARY) as metrics_url,
    ):
        sandbox.create_namespace(NAMESPACE)
        stage = Stage(sandbox.cluster, sandbox.kubeconfig, Path(folder))
        try:
            story.tell(stage, metrics_url)
        except FalseClaim as error:
            tell(f"error: {error}")
            raise SystemExit(1) from None
        stage.scene(
            "Every claim held.",
            "Try it on your own repository: cede diff --repo URL --path FOLDER -n NAMESPACE",
        )
