"""A chart's dependencies, where Secrets hold the logins for some of them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
import yaml

from cede.agent.sources.common.job import Job
from cede.agent.sources.helm.logins import registry_environment
from cede.config.manifest import dig

DEPENDENCY_FILES = ("Chart.lock", "requirements.lock", "requirements.yaml", "Chart.yaml")  # Locks first.


def build_dependencies(
    job: Job, folder: Path, scratch: Path, build: Callable[[dict[str, str]], object]
) -> None:
    """`build` runs `helm dependency build`, with more environment. It never gets a repository's login."""
    listed = _listed(job)
    logins = {each["repository"]: job.login(each["repository"]) for each in listed}
    environment = registry_environment(scratch, logins)
    private = [
        x for x in listed if x["repository"].startswith("http") and logins[x["repository"]].has_credentials
    ]
    if not private:
        build(environment)
        return
    from cede.agent.sources.helm.download import download_chart

    if rest := [each for each in listed if each not in private]:
        with _needing_only(rest, folder, scratch):
            build(environment)
    (folder / "charts").mkdir(exist_ok=True)
    for number, each in enumerate(private):
        archive = download_chart(
            each["repository"], each["name"], each["version"], logins[each["repository"]]
        )
        (file := folder / "charts" / f"downloaded-{number}.tgz").unlink(missing_ok=True)
        file.write_bytes(archive)


def _listed(job: Job) -> list[dict[str, str]]:
    """As text, or the version 1.10 would be the number 1.1. What is wrong with the files is Helm's to say."""
    for name in DEPENDENCY_FILES:
        with suppress(yaml.YAMLError, TypeError):
            tree = yaml.load(job.snapshot.read_path(name, job.folder.path) or b"", yaml.CBaseLoader)
            if found := dig(tree, "dependencies"):
                fields = ("name", "version", "repository")
                return [{key: str(dig(each, key, default="")) for key in fields} for each in found]
    return []


@contextmanager
def _needing_only(dependencies: list[Any], folder: Path, scratch: Path) -> Iterator[None]:
    aside = [name for name in DEPENDENCY_FILES if (folder / name).exists()]
    for name in aside:
        (folder / name).rename(scratch / f"aside-{name}")
    chart = {"apiVersion": "v2", "name": "rest", "version": "1.0.0", "dependencies": dependencies}
    (folder / "Chart.yaml").write_bytes(msgspec.json.encode(chart))
    yield
    (folder / "Chart.lock").unlink(missing_ok=True)
    for name in aside:
        (scratch / f"aside-{name}").replace(folder / name)
