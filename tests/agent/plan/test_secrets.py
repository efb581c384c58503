"""A Secret's value appears in no output and no record (P8)."""

import base64
import gzip
import json

import pytest

from tests.support.apps import annotated, secret

MARKER, OLDER = "marker-Zq81xT", "former-Kd07pW"
FORMATS = ["text", "unified", "json", "markdown", "html"]


def assert_clean(text):
    for value in (MARKER, OLDER):
        assert value not in text
        assert base64.b64encode(value.encode()).decode().rstrip("=") not in text


def everything_said(app, *flags):
    runs = [app.run("diff", "-o", each, "--show-ignored", "--debug", *flags) for each in FORMATS]
    if not flags:
        runs += [app.run("explain", "secret/login", "-o", each) for each in ("text", "json")]
        runs += [
            app.run(name, "--debug", "-o", each)
            for name in ("sync", "status", "history")
            for each in ("text", "json")
        ]
    return "".join(run.output for run in runs)


def recorded(app, state_namespace):
    maps = app.cluster.list("", "ConfigMap", state_namespace).items
    packed = [blob for each in maps for blob in each.get("binaryData", {}).values()]
    return json.dumps(maps) + "".join(gzip.decompress(base64.b64decode(blob)).decode() for blob in packed)


def test_values_are_masked_on_creation_change_and_removal(app, state_namespace):
    first = app.commit(secret(password=OLDER))
    said = everything_said(app)
    copied = json.dumps(secret(password=OLDER))
    app.cluster.patch(
        app.key("Secret", "login"), {"metadata": {"annotations": {"backup.io/copy": copied}}}, "backup"
    )
    app.commit(annotated(secret(password=MARKER, token=MARKER), {"note.io/copy": MARKER}))
    said += everything_said(app, "--against", first) + everything_said(app)
    stored = recorded(app, state_namespace)
    app.commit(without=[secret()])
    said += everything_said(app)
    assert "*** (after)" in said
    assert '"password"' in stored
    assert_clean(said + stored)


BROKEN = {
    "a number": f"stringData:\n  password: {MARKER}\n  port: 5432\n",
    "a syntax error": f'stringData:\n  password: "{MARKER}" x: [\n',
    "an unclosed quote": f'stringData:\n  password: "{MARKER}\n',
    "a map": f"stringData:\n  password: {{{MARKER}: {MARKER}}}\n",
    "a list": f"stringData: [{MARKER}]\n",
    "not base64": f"data:\n  password: {MARKER}\n",
    "a misspelt section": f"stringdata:\n  password: {MARKER}\n",
    "a bad key": f"stringData:\n  bad/key: {MARKER}\n",
    "not JSON": f"type: kubernetes.io/dockercfg\nstringData:\n  .dockercfg: {MARKER}\n",
}


@pytest.mark.parametrize("body", BROKEN.values(), ids=list(BROKEN))
@pytest.mark.parametrize("exists", [False, True], ids=["new", "existing"])
def test_an_invalid_secret_is_reported_without_its_values(app, state_namespace, body, exists):
    if exists:
        app.deploy(secret(password=OLDER))
    app.repo.commit(
        {app.file_of(secret()): f"apiVersion: v1\nkind: Secret\nmetadata:\n  name: login\n{body}"}
    )
    assert "secret-login.yaml" in app.run("diff", expect=2).output
    assert_clean(everything_said(app) + recorded(app, state_namespace))


SLIPS = {
    "no space after the colon": ("v1", "Secret", f"stringData: {{p:{MARKER}}}"),
    "as in a .env": ("v1", "Secret", f"data: {{p={MARKER}}}"),
    "in a misspelt section": ("v1", "Secret", f"stringdata: {{p:{MARKER}}}"),
    "a value in braces": ("v1", "Secret", f"Data: {{p: {{{MARKER}}}}}"),
    "the core group by name": ("core/v1", "Secret", f"stringData: {{p: {MARKER}}}"),
    "another version": ("V1", "Secret", f"data: {{p: {MARKER}}}"),
    "a misspelt kind": ("v1", "secert", f"data: {{p: {MARKER}}}"),
    "the wrong kind": ("v1", "ConfigMap", f"stringData: {{p: {MARKER}}}"),
}


def test_a_slip_of_the_pen_does_not_unmask_a_secret(app):
    first, leaks = app.commit(secret(password=OLDER)), []
    for slip, (version, kind, body) in SLIPS.items():
        text = f"apiVersion: {version}\nkind: {kind}\nmetadata: {{name: login}}\n{body}\n"
        app.repo.commit({app.file_of(secret()): text})
        runs = [app.run("diff", "-o", "json", *flags) for flags in ([], ["--against", first])]
        said = "".join(run.output for run in [*runs, app.sync(expect=None)])
        assert "secret-login.yaml" in said
        leaks += [slip] if MARKER in said else []
    assert leaks == []
