"""Who gets to read, and what the server promises of every answer."""

import re

import pytest

from cede.agent.web.dashboard.access import Access
from cede.config.errors import ConfigError
from tests.agent.web.crowd import TOKEN

EVERYWHERE = "http://0.0.0.0:8321"
DATA = ["/api/v1/apps", "/api/v1/apps/billing-000", "/api/v1/diffs/x", "/api/v1/rollouts/x/Rollout/y/z"]
HOSTS = {
    "localhost": True,
    "LocalHost:9000": True,
    "127.0.0.1:8321": True,
    "[::1]:8321": True,
    "": False,
    "site.example": False,
    "localhost.site.example": False,
    "127.0.0.1.site.example:8321": False,
    "localhost:80@site.example": False,
    "0.0.0.0:8321": False,
}


@pytest.mark.parametrize("url", ["http://127.0.0.1:8321", "http://[::1]:8321"])
def test_on_loopback_only_loopback_names_are_answered(url):
    assert {host: Access(url).to_data({"host": host}) is None for host in HOSTS} == HOSTS


def test_a_foreign_host_header_gets_neither_page_nor_data(crowd):
    assert {crowd.get(path, Host="site.example").status for path in ["/", "/main.js", *DATA]} == {403}


@pytest.mark.parametrize("url", [EVERYWHERE, "http://[::]:8321", "http://192.0.2.1:8321"])
def test_beyond_loopback_it_is_off_without_a_token(crowd, url):
    crowd.serve(as_if=url)
    for path in ["/", *DATA]:
        answer = crowd.get(path, Host="localhost", Authorization="Bearer ")
        assert (answer.status, b"--dashboard-token-file" in answer.data) == (403, True)


def test_beyond_loopback_all_data_needs_the_token(crowd):
    crowd.serve(TOKEN, as_if=EVERYWHERE)
    for wrong in ("", "Bearer ", f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN}x", f"Basic {TOKEN}", "Bearer é"):
        assert {crowd.get(path, Authorization=wrong).status for path in DATA} == {401}
    assert crowd.get(f"/api/v1/apps?token={TOKEN}").status == 401
    assert crowd.get(DATA[0], Authorization=f"Bearer {TOKEN}", Host="cede.example").status == 200


@pytest.mark.parametrize("token", ["short", "has spaces in the middle", "ü" * 20])
def test_a_weak_or_unsendable_token_is_refused_without_being_shown(token):
    with pytest.raises(ConfigError, match="16 or more") as raised:
        Access(EVERYWHERE, token)
    assert token not in str(raised.value)


def test_nothing_can_be_written(crowd):
    methods = ("POST", "PUT", "PATCH", "DELETE")
    assert {crowd.get(path, method).status for path in ["/", *DATA] for method in methods} == {405}


def test_only_the_pages_own_files_are_served(crowd):
    for path in ("/access.py", "/../access.py", "/%2e%2e/cli/run.py", "/__pycache__"):
        assert crowd.get(path).status == 404
    page = crowd.get("/")
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    assert {crowd.get(f"/{name}").status for name in re.findall(r'"(\w+\.\w+)"', page.data.decode())} == {200}


def test_an_unchanged_answer_is_not_sent_again(crowd):
    first = crowd.get("/api/v1/apps", Accept_Encoding="gzip")
    assert (len(first.json()["apps"]), first.headers["Content-Encoding"]) == (1000, "gzip")
    assert crowd.get("/api/v1/apps", If_None_Match=first.headers["ETag"]).status == 304
    crowd.put("billing-000", health="Degraded")
    assert crowd.get("/api/v1/apps", If_None_Match=first.headers["ETag"]).status == 200


def test_what_is_unknown_is_named(crowd):
    for path in ("apps/nothing", "diffs/billing-000", "rollouts/billing-000/Rollout/shop/nothing"):
        answer = crowd.get(f"/api/v1/{path}")
        assert (answer.status, path.rpartition("/")[2] in answer.json()["error"]) == (404, True)
