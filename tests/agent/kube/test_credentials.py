"""Token files and exec plugins keep working as their tokens change."""

import json
import ssl
import sys

import pytest

from cede.agent.kube.client import connect
from cede.agent.kube.credentials import Credential, LoginFailed, Renewing
from cede.agent.kube.errors import Unauthorized, Unreachable
from cede.agent.kube.transport import Request
from cede.agent.sandbox.credentials import write_kubeconfig
from cede.config.errors import UnsupportedError
from cede.config.manifest import ObjectKey
from tests.support.remotes import WebServer, make_certificate

DEFAULT = ObjectKey("", "Namespace", "", "default")
PLUGIN = f"""#!{sys.executable}
import json, os, pathlib, sys
here = pathlib.Path(__file__).parent
with (here / "calls").open("a") as calls:
    print(os.environ["KUBERNETES_EXEC_INFO"], file=calls)
answer = (here / sys.argv[1]).read_text()
print(answer)
print(answer, file=sys.stderr)
sys.exit(int(os.environ["EXIT"]))
"""


@pytest.fixture
def client(sandbox, tmp_path):
    """`client(tokenFile=...)` connects as that user of a kubeconfig in `tmp_path`."""
    made = []

    def with_user(**user):
        config = json.loads(sandbox.kubeconfig.read_text())
        config["users"][0]["user"] = user
        (tmp_path / "kubeconfig").write_text(json.dumps(config))
        made.append(connect(tmp_path / "kubeconfig"))
        return made[-1]

    yield with_user
    for each in made:
        each.close()


def plugin(folder, exit_code=0):
    (folder / "login").write_text(PLUGIN)
    (folder / "login").chmod(0o700)
    return {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": "./login",
        "args": ["answer"],
        "env": [{"name": "EXIT", "value": str(exit_code)}],
        "provideClusterInfo": True,
    }


def answer(folder, **status):
    (folder / "answer").write_text(json.dumps({"kind": "ExecCredential", "status": status}))


def calls(folder):
    return [json.loads(line) for line in (folder / "calls").read_text().splitlines()]


def test_a_rejected_token_is_read_from_its_file_again(client, sandbox, tmp_path):
    (tmp_path / "token").write_text("revoked\n")
    cluster = client(tokenFile="token")
    with pytest.raises(Unauthorized):
        cluster.get(DEFAULT)
    (tmp_path / "token").write_text(f"{sandbox.token}\n")
    assert cluster.get(DEFAULT)


def test_a_plugin_runs_again_after_a_401_and_not_for_each_request(client, sandbox, tmp_path):
    answer(tmp_path, token="revoked", expirationTimestamp="2999-01-01T00:00:00Z")
    cluster = client(exec=plugin(tmp_path))
    with pytest.raises(Unauthorized):
        cluster.get(DEFAULT)
    answer(tmp_path, token=sandbox.token)
    assert all(cluster.get(DEFAULT) for _ in range(5))
    assert len(calls(tmp_path)) == 3
    told = calls(tmp_path)[0]["spec"]["cluster"]
    assert told["server"] == sandbox.server and told["certificate-authority-data"]


@pytest.mark.parametrize(
    ("exit_code", "token", "message"),
    [(3, "s3cr3t", "failed with exit code 3"), (0, "s3cr3t\nmore", "printed no token")],
)
def test_a_failed_plugin_is_an_error_and_nothing_is_sent(
    client, tmp_path, requests, exit_code, token, message
):
    answer(tmp_path, token=token)
    with requests() as made, pytest.raises(LoginFailed, match=message) as raised:
        client(exec=plugin(tmp_path, exit_code)).get(DEFAULT)
    assert made.all == [] and len(calls(tmp_path)) == 1
    assert "s3cr3t" not in str(raised.value)


def test_a_plugins_new_client_certificate_replaces_the_old(tmp_path):
    """Against a stand-in that trusts the second alone, since the sandbox takes no client certificates."""
    certificates = []
    for name in ("old", "new"):
        (tmp_path / name).mkdir()
        certificates.append(make_certificate(tmp_path / name))
    (tmp_path / "version").write_text("{}")
    with WebServer(tmp_path, certificates[1]) as server:
        server.socket.context.load_verify_locations(certificates[1])
        server.socket.context.verify_mode = ssl.CERT_REQUIRED
        config = json.loads(
            write_kubeconfig(tmp_path / "config", server.url, certificates[1], "").read_text()
        )
        config["users"][0]["user"] = {"exec": plugin(tmp_path)}
        (tmp_path / "config").write_text(json.dumps(config))
        cluster = connect(tmp_path / "config")

        def asks_with(certificate):
            key = next(each for each in certificate.parent.iterdir() if "PRIVATE KEY" in each.read_text())
            pair = {"clientCertificateData": certificate.read_text(), "clientKeyData": key.read_text()}
            answer(tmp_path, **pair, expirationTimestamp="2000-01-01T00:00:00Z")
            return cluster.call(Request("GET", "/version", "the version"))

        with pytest.raises(Unreachable):
            asks_with(certificates[0])
        assert asks_with(certificates[1]) == {}
        cluster.close()


def test_a_kubeconfig_that_impersonates_is_refused_rather_than_ignored(client, sandbox):
    with pytest.raises(UnsupportedError, match="`as`"):
        client(**{"token": sandbox.token, "as": "viewer"})


@pytest.mark.parametrize(("lifetime", "fewest", "most"), [(900, 280, 320), (120, 4000, 4400)])
def test_tokens_are_renewed_before_they_run_out_for_days(clock, lifetime, fewest, most):
    issued = []

    def issue(now):
        issued.append(Credential("token", expires=now + lifetime))
        return issued[-1]

    login = Renewing(issue, clock)
    for _ in range(3 * 24 * 360):
        assert login.current().expires - clock() >= 50
        clock.advance(10)
    assert fewest <= len(issued) <= most


def test_a_failed_renewal_keeps_the_token_only_while_it_is_good(clock):
    answers = [Credential("first", expires=clock() + 600)]

    def issue(_):
        if not answers:
            raise LoginFailed("the login server is down")
        return answers.pop()

    login = Renewing(issue, clock)
    login.current()
    clock.advance(590)
    assert login.current().token == "first"
    clock.advance(11)
    with pytest.raises(LoginFailed):
        login.current()
    answers.append(Credential("second"))
    clock.advance(2)
    assert login.current().token == "second"
