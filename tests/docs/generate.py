"""`make docs`: the pages that are made from the code."""

import json

import click
import msgspec

from cede.agent.cli.main import cli
from cede.diffing.results import DiffReport
from tests.support.shared import ROOT

_INTRO = """# Commands

Made from `--help` by `make docs`. Results go to stdout, and progress and errors to stderr. `KUBECONFIG`,
`--kubeconfig`, `--context` and a pod's own credentials work as in kubectl.

For shell completion, add one of these to the shell's start-up file:

```sh
eval "$(_CEDE_COMPLETE=bash_source cede)"    # Or zsh_source.
_CEDE_COMPLETE=fish_source cede | source
```
"""


def commands(command=cli, parent=None, name="cede"):
    """The context of each command, subcommands included."""
    context = click.Context(command, parent, name, terminal_width=108, max_content_width=108)
    yield context
    for each in command.list_commands(context) if isinstance(command, click.Group) else ():
        yield from commands(command.get_command(context, each), context, each)


def pages():
    sections = [f"\n## {each.command_path}\n\n```text\n{each.get_help()}\n```\n" for each in commands()]
    schema = json.dumps(msgspec.json.schema(DiffReport), indent=2)
    return {"commands.md": _INTRO + "".join(sections), "diff.schema.json": schema + "\n"}


if __name__ == "__main__":
    for file, text in pages().items():
        (ROOT / "docs" / file).write_text(text)
