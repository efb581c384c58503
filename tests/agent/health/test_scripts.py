"""Lua health checks, in the real library and its real process."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from cede.agent.health.rules import counted_health
from cede.agent.health.scripts import Scripts, read_folder
from cede.agent.health.waits import obstacle_of
from cede.config.apps.argo.health_scripts import HealthScript, script_for
from cede.config.apps.argo_settings import ArgoSettings, with_config_map
from cede.config.errors import ConfigError
from cede.config.manifest import Document, Origin
from tests.support.apps import annotated, config_map

KILN = {
    "apiVersion": "pots.example.org/v1",
    "kind": "Kiln",
    "metadata": {"name": "big"},
    "status": {"heat": 900, "lit": False, "gone": None, "shelves": ["é", None, "b"]},
}


def given(data):
    document = Document(config_map("argocd-cm", **data), Origin("cm.yaml", 1))
    return with_config_map(ArgoSettings(), document).health_scripts


@pytest.fixture(scope="module")
def run():
    scripts = Scripts()
    yield lambda source, live=KILN, libs=True: scripts.run(HealthScript("Kiln", source, libs), live)
    scripts.close()


def saying(expression):
    return f"return {{status = 'Healthy', message = {expression}}}"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("return {status = 'Degraded', message = 'at ' .. obj.status.heat}", ("Degraded", "at 900")),
        ("return {status = 'Suspended'}", ("Suspended", "")),
        (saying("table.concat(obj.status.shelves, ',')"), ("Healthy", "é,b")),
        (saying("string.format('%s %s', obj.status.lit, obj.status.gone)"), ("Healthy", "false nil")),
        (saying("require('os').date('!%Y', 86400 * 366)"), ("Healthy", "1971")),
        (saying("_VERSION"), ("Healthy", "Lua 5.1")),
        (f"print('noise') goto done do error('no') end ::done:: {saying(1)}", ("Healthy", "1")),
        ("return {}", None),
        ("", None),
    ],
)
def test_a_script_reads_the_object_and_gives_its_health(run, source, expected):
    assert run(source) == expected


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("\nreturn obj.spec.size", "health.lua:2: attempt to index"),
        ("return {", "health.lua:1:"),
        ("return 'Healthy'", "it returned a string, not a table"),
        ("return {status = 'Fine'}", "its `status` is none of Healthy"),
        ("local function f() return 1 + f() end f()", "stack overflow"),
        ("\x1bLua", "compiled Lua is not allowed"),
        ("local s = 'x' while true do s = s .. s end", "not enough memory"),
        ("local t = {} while true do pcall(function() t[#t + 1] = ('x'):rep(1e6) .. #t end) end", "failed"),
        ("while true do pcall(function() while true do end end) end", "did not finish in 1 s"),
        ("while true do coroutine.resume(coroutine.create(function() while 1 do end end)) end", "not finish"),
        ("::a:: setmetatable({}, {__gc = function() ::b:: goto b end})", "did not finish in 1 s"),
        ("string.find(('a'):rep(99), ('a*'):rep(30) .. 'b')", "did not finish in 1 s"),
    ],
)
def test_a_broken_script_gives_unknown_and_harms_no_other(run, source, error):
    state, message = run(source)
    assert (state, error in message) == ("Unknown", True), message
    assert run(saying("'next'")) == ("Healthy", "next")


@pytest.mark.parametrize("start", ["", "goto on ::on::"])
def test_a_script_has_no_files_processes_or_python(run, start):
    names = "io debug package python dofile loadfile load module newproxy os.execute os.getenv string.dump"
    found = " or ".join([*names.split(), "(getfenv and getfenv(0).io)", "loadstring('return python')()"])
    assert run(start + saying(f"type({found})")) == ("Healthy", "nil")
    assert "no such module" in run(start + "require('io')").message
    assert run(start + saying("type(obj.status) .. type(obj.status.shelves)")).message == "tabletable"


def test_nothing_is_left_for_the_next_script(run):
    run("left = 1; table.concat = nil")
    assert run(saying("type(left) .. type(table.concat)")).message == "nilfunction"


@pytest.mark.parametrize("use", ["string.upper('a')", "('a'):upper()", "math.floor(1)"])
def test_the_standard_libraries_need_use_open_libs(run, use):
    assert (run(saying(use), libs=False).state, run(saying(use)).state) == ("Unknown", "Healthy")


@pytest.mark.parametrize("source", ["error(obj.data.key)", saying("obj.data.key")])
def test_a_secrets_value_is_masked(run, source):
    live = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}, "data": {"key": "aHVudGVyMg=="}}
    assert run(source, live).message.endswith("***")


def test_threads_get_their_own_answers(run):
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda n: int(run(saying(n)).message), range(30))) == list(range(30))


def test_precedence_is_argo_cds(tmp_path):
    for folder in ("pots.example.org/Kiln", "_.example.org/_", "_", "..data/Kiln"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "health.lua").write_text(f"folder {folder}")
    older = (
        "{'*/*': {health.lua: any},"
        " '*.example.org/K*': {health.lua: narrow, health.lua.useOpenLibs: true},"
        " pots.example.org/Kiln: {health.lua: replaced, health.lua.useOpenLibs: true}}"
    )
    data = {"resource.customizations": older, "resource.customizations.health.pots.example.org_Kiln": "own"}
    scripts, order = [*read_folder(tmp_path), *given(data)], []
    while script := script_for(scripts, "pots.example.org", "Kiln"):
        order.append((script.source, script.open_libs))
        scripts.remove(script)
    in_folder = [("folder pots.example.org/Kiln", True), ("folder _.example.org/_", True)]
    assert order == [("own", True), ("narrow", True), ("any", False), *in_folder]
    assert script_for(scripts, "", "Service").source == "folder _"


def test_settings_that_cannot_work_are_refused(tmp_path):
    with pytest.raises(ConfigError, match="no health script found"):
        read_folder(tmp_path)
    with pytest.raises(ConfigError, match=r"cm\.yaml.*expected true or false"):
        given({"resource.customizations.health.Pod": "x", "resource.customizations.useOpenLibs.Pod": "sure"})


@pytest.mark.parametrize("from_folder", [False, True])
def test_what_outranks_a_script(from_folder):
    scripts = Scripts((HealthScript("*/*", "return {status = 'Degraded'}", from_folder=from_folder),))
    leaving = KILN | {"metadata": {"name": "big", "deletionTimestamp": "2026-01-01T00:00:00Z"}}
    cron = {"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "a"}}
    try:
        assert obstacle_of(KILN, lambda _: None, scripts).failed
        assert counted_health(leaving, scripts=scripts).state == "Progressing"
        assert counted_health(annotated(KILN, {"ignore-healthcheck": "true"}), scripts=scripts) is None
        assert (obstacle_of(cron, lambda _: None, scripts) is None) == from_folder
    finally:
        scripts.close()
