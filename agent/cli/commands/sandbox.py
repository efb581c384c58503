"""`cede sandbox`."""

import contextlib
import shlex
import signal
import time

import click


@click.command("sandbox")
@click.option("--no-rollout-crd", is_flag=True, help="Leave out the Rollout CRD, as on a new cluster.")
def command(no_rollout_crd: bool) -> None:
    """Start a throwaway Kubernetes control plane on loopback, and print its kubeconfig's path.

    The API server and the controllers are real. Pods become ready, but no container runs.
    Ctrl-C stops everything and deletes its data.

    \b
    Example:
      cede sandbox
    """
    from cede.agent.sandbox.sandbox import Sandbox

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    click.echo("Starting etcd, kube-apiserver and kube-controller-manager...", err=True)
    with Sandbox(rollout_crd=not no_rollout_crd) as sandbox, contextlib.suppress(KeyboardInterrupt):
        click.echo(sandbox.kubeconfig)
        click.echo(f"Ready at {sandbox.server}. Ctrl-C stops it. In another terminal:", err=True)
        click.echo(f"  export KUBECONFIG={shlex.quote(str(sandbox.kubeconfig))}", err=True)
        while True:
            time.sleep(1)
            sandbox.check()
