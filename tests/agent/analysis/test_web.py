import base64
import json
import ssl
import threading
import time
from urllib.parse import parse_qs

import pytest

from cede.agent.analysis.providers.web import WebProvider
from cede.agent.sandbox.processes import free_port
from cede.config.analysis.metrics import read_metric
from cede.config.files.place import Place
from cede.config.manifest import Origin
from tests.agent.analysis.specs import web
from tests.support.remotes import make_certificate


def once(url, condition="", permits_local=lambda: True, **settings):
    metric = read_metric(web(url, settings=settings, successCondition=condition), Place(Origin("test")))
    return WebProvider().measure(metric, (), time.time, permits_local)


DOCUMENT = {"a": {"b-c": 1, "x.y/z": 2}, "rows": [{"n": "p", "v": 3}, {"n": "q", "v": 4}]}


@pytest.mark.parametrize(
    ("answer", "path", "value"),
    [
        (DOCUMENT, "{$.a.b-c}", "1"),
        (DOCUMENT, r"{.a.x\.y/z}", "2"),
        (DOCUMENT, "{.rows[*].v}", "3"),
        (DOCUMENT, '{$.rows[?(@.n=="q")].v}', "4"),
        ({"data": {"5xx": 7}}, "{$.data.5xx}", "7"),
        ({"data": {"app/name": 7}}, "{$.data.app/name}", "7"),
        ({"p99:ms": {"größe%": 7}}, "{ @.p99:ms.größe% }", "7"),
        ({"a b": {"true": 7}}, r"{.a\ b.true}", "7"),
        ({"a": [{"5xx": 7}]}, "{..5xx}", "7"),
        ({"a": {"b": 7}, "a.b": 8}, "{$['a.b']}", "7"),
        (DOCUMENT, r"{.a['x\.y/z']}", "2"),
        (DOCUMENT, "{.a['x.y/z']}", "2"),
        (DOCUMENT, "{.a.*}", "1"),
        (DOCUMENT, "{.rows[-1:].v}", "4"),
        (DOCUMENT, "{.rows[?(.v>3.5)].n}", "q"),
        ([{"a/b": "x.y)]", "5xx": 7}], "{[?(@.a/b=='x.y)]')].5xx}", "7"),
        ("all is well", "", "all is well"),
        ('"[quoted"', "", "[quoted"),
        ("0.5", "{$}", "0.5"),
    ],
)
def test_the_path_picks_the_value(server, answer, path, value):
    server.answer = lambda _: (200, answer)
    found = once(server.url, jsonPath=path)
    assert (found.phase, found.value) == ("Successful", value)


@pytest.mark.parametrize(
    ("answer", "complaint"),
    [
        ((500, {"ok": True}), "HTTP 500"),
        ((200, {}), "matches nothing"),
        ((200, "<html>"), "not JSON"),
        ((200, "x" * 9 * 2**20), "larger than"),
        ((302, "", ("Location", "/again")), "too often"),
        ((302, "", ("Location", "http://127.0.0.1:1/")), "another origin"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_answer_is_an_error(server, answer, complaint):
    server.answer = lambda _: answer
    found = once(server.url, "result != false", jsonPath="{.ok}")
    assert found.phase == "Error"
    assert complaint in found.message


def test_unusable_addresses_and_headers_are_errors(server, tmp_path):
    assert "refused" in once(f"http://127.0.0.1:{free_port()}").message
    assert "must begin with http" in once(tmp_path.as_uri()).message
    assert "malformed" in once(server.url, headers=[{"key": "A", "value": "b\r\nC: d"}]).message
    assert server.seen == []


def test_a_silent_server_times_out(server):
    gate = threading.Event()
    server.answer = lambda _: (200, gate.wait(60))
    found = once(server.url, timeoutSeconds=1)
    gate.set()
    assert (found.phase, found.message) == ("Error", "the server did not answer in time")


def test_a_webhook_needs_only_its_status(server):
    server.answer = lambda _: (204, "")
    assert once(server.url, method="POST", jsonBody={"name": 'a"b'}).phase == "Successful"
    [request] = server.seen
    assert (request.method, request.headers["Content-Type"]) == ("POST", "application/json")
    assert json.loads(request.body) == {"name": 'a"b'}


def test_basic_authentication_is_sent_and_masked(server):
    server.answer = lambda request: (200, request.headers["Authorization"])
    found = once(server.url, authentication={"basicAuth": {"username": "me", "password": "hunter2"}})
    assert server.seen[0].headers["Authorization"] == "Basic " + base64.b64encode(b"me:hunter2").decode()
    assert found.value == "Basic ***"


def test_an_oauth2_token_is_fetched_sent_and_masked(server):
    def answer(request):
        if request.path != "/token":
            return 200, request.headers["Authorization"]
        form = parse_qs(request.body)
        known = form.get("client_secret") == ["hunter2"] and form["scope"] == ["a b"]
        return (200, {"access_token": "t0ken"}) if known else (401, "")

    server.answer = answer
    client = {
        "tokenUrl": f"{server.url}/token",
        "clientId": "me",
        "clientSecret": "hunter2",
        "scopes": ["a", "b"],
    }
    found = once(server.url, "result endsWith 't0ken'", authentication={"oauth2": client})
    assert (found.phase, found.value) == ("Successful", "Bearer ***")
    refused = once(server.url, authentication={"oauth2": client | {"clientSecret": "wrong"}})
    assert "gave no token (HTTP 401)" in refused.message


@pytest.mark.filterwarnings("ignore::urllib3.exceptions.InsecureRequestWarning")
def test_certificates_are_verified_unless_insecure(sandbox):
    url, login = f"{sandbox.server}/version", [{"key": "Authorization", "value": f"Bearer {sandbox.token}"}]
    assert "TLS failed" in once(url, headers=login).message
    assert once(url, "result.major == '1'", headers=login, insecure=True).phase == "Successful"


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "127.1", "2130706433"])
def test_a_confined_app_gets_no_request_to_loopback_however_it_is_spelled(server, host):
    url = f"http://{host}:{server.server_port}"
    login = {"oauth2": {"tokenUrl": url, "clientId": "me", "clientSecret": "hunter2"}}
    for settings in ({}, {"authentication": login}):
        assert "--allow-local-analysis" in once(url, permits_local=lambda: False, **settings).message
    assert server.seen == []
    assert once(url).phase == "Successful"
    assert server.seen[0].headers["Host"] == f"{host}:{server.server_port}"


def test_each_redirect_is_judged_again(server):
    server.answer, verdicts = lambda _: (307, "", ("Location", "/next")), iter([True, False])
    assert "loopback" in once(server.url, permits_local=lambda: next(verdicts)).message
    assert [each.path for each in server.seen] == ["/"]


def test_a_proxy_is_not_asked_for_what_is_refused(server, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url)
    monkeypatch.setenv("no_proxy", "example.test")
    url = f"http://127.1:{server.server_port}/"
    assert "loopback" in once(url, permits_local=lambda: False).message
    assert once(url).phase == "Successful"
    assert [each.path for each in server.seen] == [url]


def test_a_certificate_must_fit_the_name_and_not_what_it_resolves_to(server, tmp_path, monkeypatch):
    certificate, context = make_certificate(tmp_path), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, certificate.with_suffix(".key"))
    server.get_request = lambda: (context.wrap_socket(server.socket.accept()[0], server_side=True), ("", 0))
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert once(f"https://127.0.0.1:{server.server_port}").phase == "Successful"
    assert "TLS failed" in once(f"https://localhost:{server.server_port}").message
