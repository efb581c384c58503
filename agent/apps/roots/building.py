"""Runs Kustomize or Helm on a root, where it stands: these are the user's own files, not a repository's."""

import re
import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from cede.agent.apps.roots.root import Root
from cede.agent.sources.common.complaints import secret_values_below, secrets_in, useful_line
from cede.agent.sources.common.job import read_generated
from cede.agent.sources.common.processes import Supervisor
from cede.agent.sources.common.tools import Tool, tool_environment
from cede.config.files.budget import Budget
from cede.config.manifest import Document

_TEMPLATE_HEADING = re.compile(rb"^---\n# Source: [^/\n]*/(.*)\n", re.MULTILINE)
_HELM = ("template", "--namespace=argocd", "--skip-tests", "root", ".")


def build(root: Root, kustomize_options: Sequence[str]) -> list[Document]:
    folder = root.file.parent

    def explain(complaint: str) -> str:
        texts = (file.read_text(errors="replace") for file in root.inputs() if file.is_file())
        secrets = [*secret_values_below(folder), *(each for text in texts for each in secrets_in(text))]
        return useful_line(complaint, {f"{folder.resolve()}/": ""}, secrets)

    with closing(Supervisor()) as supervisor, tempfile.TemporaryDirectory(prefix="cede-root-") as scratch:
        tool = Tool.find("helm" if root.is_chart else "kustomize", supervisor, str(root.file))
        arguments = _HELM if root.is_chart else ("build", *kustomize_options, ".")
        output = tool.output(tool.run(arguments, folder, tool_environment(Path(scratch))), explain)
    pieces, budget = [root.file.name.encode(), *_TEMPLATE_HEADING.split(output)], Budget()
    return [
        document
        for name, text in zip(pieces[::2], pieces[1::2], strict=True)
        for document in read_generated(text, str(folder / name.decode(errors="replace")), budget).documents
    ]
