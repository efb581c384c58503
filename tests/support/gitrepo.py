"""A throwaway Git repository."""

import os
import shutil
import subprocess
from pathlib import Path

import yaml

_IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "Test"), ("EMAIL", "test@example.invalid"))
}


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data):
        return True


class GitRepo:
    """Starts empty, on the branch `main`."""

    def __init__(self, path):
        self.path = Path(path)
        self.path.mkdir(parents=True, exist_ok=True)
        self.url = self.path.as_uri()
        self.git("init", "--quiet", "--initial-branch=main")

    def git(self, *arguments):
        done = subprocess.run(
            ["git", *arguments], cwd=self.path, env=os.environ | _IDENTITY, capture_output=True, timeout=60
        )
        assert done.returncode == 0, f"git {arguments} failed: {done.stderr.decode()}"
        return done.stdout.decode().strip()

    def write(self, path, content):
        """`content` is text, bytes, a manifest or a list of manifests."""
        if not isinstance(content, str | bytes):
            manifests = [content] if isinstance(content, dict) else content
            content = yaml.dump_all(manifests, Dumper=_Dumper, sort_keys=False)
        target = self.path / path
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(content.encode() if isinstance(content, str) else content)
        return target

    def remove(self, path):
        target = self.path / path
        if target.is_dir() and not target.is_symlink():
            shutil.rmtree(target)
        else:
            target.unlink()

    def commit(self, files=None, message="Change the manifests"):
        """Write `files` (path to content; None removes), commit everything and return the commit's hash."""
        for path, content in (files or {}).items():
            if content is None:
                self.remove(path)
            else:
                self.write(path, content)
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message", message)
        return self.git("rev-parse", "HEAD")
