"""Installed outside the checkout, from a wheel and from a Git URL, cede does its main job."""

import os
import shutil
import site
import subprocess
import sys
import sysconfig
import zipfile

import pytest

from tests.support.gitrepo import GitRepo
from tests.support.rollouts import host_level, pause, weight, with_image
from tests.support.shared import ROOT

PACKAGES = ("agent", "config", "diffing", "routers")


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=280, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository of the working tree's sources, free of whatever earlier builds left."""
    repo = GitRepo(tmp_path_factory.mktemp("source"))
    for name in PACKAGES:
        shutil.copytree(ROOT / name, repo.path / name, ignore=shutil.ignore_patterns("__pycache__"))
    repo.commit({name: (ROOT / name).read_bytes() for name in ("pyproject.toml", "README.md")})
    return repo


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, source.path)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_every_source_file_and_only_under_cede(source, wheel):
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert packed == {f"cede/{name}" for name in source.git("ls-files", *PACKAGES).splitlines()}


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_cede_syncs_runs_a_canary_and_hands_back(origin, source, wheel, app, tmp_path, promises):
    home = tmp_path / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", home)
    # The dependencies are borrowed. A path in a .pth file does not bring in the editable cede.
    libraries = sysconfig.get_path("purelib", vars={"base": str(home)})
    (tmp_path / libraries / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    install = [
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
        "--ignore-installed",
    ]
    run(home / "bin/python", *install, wheel if origin == "wheel" else f"git+{source.url}", cwd=tmp_path)
    where = run(home / "bin/python", "-c", "import cede.agent; print(cede.agent.__file__)", cwd=tmp_path)
    assert where.startswith(str(home))

    def cede(*arguments):
        return run(
            home / "bin/cede",
            *arguments,
            "-n",
            app.namespace,
            cwd=tmp_path,
            env=os.environ | {"CEDE_SETTLE": "0"},
        )

    rollout, route, *services = host_level(weight(25), pause(), replicas=1, scaleDownDelaySeconds=0)
    flags = ["--repo", app.repo.path, "--path", "deploy"]
    for version in ([rollout, route, *services], [with_image(rollout, "app:2")]):
        app.commit(*version)
        cede("sync", "--wait", *flags)
    cede("rollout", "promote", "web")
    assert promises.percentages("VirtualService", "web")[:2] == [0, 25]
    promises.check_handed_back()
    assert "Synced" in cede("diff", "-o", "html", *flags)
