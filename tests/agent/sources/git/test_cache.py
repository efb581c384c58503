import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from cede.agent.sources.common.storage import FileCache
from cede.agent.sources.renderer import Renderer
from tests.agent.sources.apps import app, config_map, failure, names
from tests.support.remotes import GitServer


def render_afresh(cache_dir, application):
    renderer = Renderer(cache_dir)
    try:
        return renderer.render(application)
    finally:
        renderer.close()


def overwrite(mirror, pattern, content):
    files = [file for file in mirror.glob(pattern) if file.is_file()]
    assert files
    for file in files:
        file.unlink()
        if content is not None:
            file.write_bytes(content)


def loose(repo, name):
    sha = repo.git("rev-parse", name)
    return f"objects/{sha[:2]}/{sha[2:]}"


DAMAGE = {
    "all objects gone": lambda mirror, repo: overwrite(mirror, "objects/*/*", None),
    "all objects empty": lambda mirror, repo: overwrite(mirror, "objects/*/*", b""),
    "a tree is garbage": lambda mirror, repo: overwrite(mirror, loose(repo, "HEAD^{tree}"), b"junk"),
    "a folder is gone": lambda mirror, repo: overwrite(mirror, loose(repo, "HEAD:sub"), None),
    "a file is gone": lambda mirror, repo: overwrite(mirror, loose(repo, "HEAD:a.yaml"), None),
    "a file holds another": lambda mirror, repo: overwrite(
        mirror, loose(repo, "HEAD:a.yaml"), (mirror / loose(repo, "HEAD:b.yaml")).read_bytes()
    ),
    "refs are garbage": lambda mirror, repo: overwrite(mirror, "refs/*/*", b"junk"),
    "the config is garbage": lambda mirror, repo: overwrite(mirror, "config", b"[junk"),
    "HEAD is gone": lambda mirror, repo: overwrite(mirror, "HEAD", None),
}


@pytest.mark.parametrize("pinned", [False, True], ids=["branch", "commit"])
@pytest.mark.parametrize("damage", DAMAGE.values(), ids=list(DAMAGE))
def test_a_damaged_cache_is_fetched_again(repo, cache_dir, damage, pinned):
    sha = repo.commit({"a.yaml": config_map("a"), "b.yaml": config_map("b"), "sub/c.yaml": config_map("c")})
    application = app(repo.url, targetRevision=sha if pinned else "main", directory={"recurse": True})
    before = render_afresh(cache_dir, application)
    shutil.rmtree(cache_dir / "parsed")
    damage(next(cache_dir.glob("git/*.git")), repo)
    assert render_afresh(cache_dir, application) == before


def test_a_lock_left_by_a_killed_fetch_and_a_wiped_cache_are_survived(renderer, repo, cache_dir):
    repo.commit({"a.yaml": config_map("a")})
    renderer.render(app(repo.url))
    (next(cache_dir.glob("git/*.git")) / "refs/heads/main.lock").touch()
    repo.commit({"a.yaml": config_map("b")})
    assert names(renderer.render(app(repo.url))) == ["b"]
    shutil.rmtree(cache_dir)
    assert names(renderer.render(app(repo.url), fetched_after=0)) == ["b"]


def test_a_cache_that_cannot_be_made_is_a_clear_error(renderer, repo, cache_dir):
    cache_dir.touch()
    assert "CEDE_CACHE_DIR" in failure(renderer, app(repo.url))


def test_many_apps_share_one_fetch_and_one_failure(repo, cache_dir, tmp_path):
    repo.commit({f"{n}/a.yaml": config_map(f"app-{n}") for n in range(40)})
    renderer = Renderer(cache_dir, clock=lambda: now)
    with GitServer(tmp_path) as server, ThreadPoolExecutor(8) as pool:
        apps = [app(f"{server.url}/repo", path=str(n)) for n in range(40)]
        now = 1
        renderings = pool.map(lambda each: renderer.render(each, fetched_after=now), apps)
        assert list(map(names, renderings)) == [[f"app-{n}"] for n in range(40)]
        assert server.fetches == 1
        now, server.login = 2, "someone:else"
        messages = set(pool.map(lambda each: failure(renderer, each, fetched_after=now), apps))
        assert (len(messages), server.fetches) == (1, 2)
    renderer.close()


def test_a_cached_commit_needs_no_server_but_a_branch_does(renderer, repo, tmp_path):
    sha = repo.commit({"a.yaml": config_map("a")})
    with GitServer(tmp_path) as server:
        renderer.render(app(f"{server.url}/repo"))
    assert "cannot connect" in failure(renderer, app(f"{server.url}/repo"))
    assert names(renderer.render(app(f"{server.url}/repo", targetRevision=sha))) == ["a"]


RENDER_IN_A_LOOP = """
import sys
from cede.agent.apps.loading import app_for_repo
from cede.agent.sources.renderer import Renderer

renderer = Renderer(None)
for _ in sys.stdin:
    print(renderer.render(app_for_repo(sys.argv[1])).documents[0].manifest["metadata"]["name"], flush=True)
renderer.close()
"""


def test_processes_share_one_cache(repo, cache_dir):
    command, pipe = [sys.executable, "-c", RENDER_IN_A_LOOP, repo.url], subprocess.PIPE
    with (
        subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0) as one,
        subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0) as two,
    ):
        for turn in range(8):
            repo.commit({"a.yaml": config_map(f"v{turn}")})
            if turn % 3 == 2:
                overwrite(next(cache_dir.glob("git/*.git")), "objects/*/*", b"")
            for process in (one, two):
                process.stdin.write(b"\n")
            assert [process.stdout.readline() for process in (one, two)] == [b"v%d\n" % turn] * 2


def test_the_file_cache_stays_within_its_limit(tmp_path):
    cache = FileCache(tmp_path / "files", 1000)
    for number in range(20):
        cache.put(str(number), bytes(200))
    assert 0 < sum(file.stat().st_size for file in (tmp_path / "files").iterdir()) <= 1000
