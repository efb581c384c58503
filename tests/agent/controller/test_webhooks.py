"""Push webhooks. The payloads are cut down from the providers' documented ones; no provider sent them."""

import json

import pytest

from cede.agent.controller.polling import repository_key
from cede.agent.web.server import LARGEST_PAYLOAD
from cede.agent.web.webhooks import RateLimit, is_authentic, is_push, pushed_urls
from tests.support.agent import WEBHOOK_SECRET, signature
from tests.support.apps import config_map

URL = "https://git.example.com/team/shop"
PROVIDERS = {
    "GitHub": (
        {"repository": {"html_url": URL}},
        {"x-github-event": "push", "x-hub-signature-256": "sha256={signed}"},
    ),
    "GitLab": ({"project": {"web_url": URL}}, {"x-gitlab-event": "Push Hook", "x-gitlab-token": "{secret}"}),
    "Gitea": ({"repository": {"html_url": URL}}, {"x-gitea-event": "push", "x-gitea-signature": "{signed}"}),
    "Bitbucket Cloud": (
        {"repository": {"links": {"html": {"href": URL}}}},
        {"x-event-key": "repo:push", "x-hub-signature": "sha256={signed}"},
    ),
    "Bitbucket Server": (
        {"repository": {"links": {"clone": [{"href": "ssh://git@git.example.com:7999/team/shop.git"}]}}},
        {"x-event-key": "repo:refs_changed", "x-hub-signature": "sha256={signed}"},
    ),
}


@pytest.mark.parametrize(("payload", "template"), PROVIDERS.values(), ids=list(PROVIDERS))
def test_each_providers_push_is_understood_only_with_the_right_secret(payload, template):
    body = json.dumps(payload).encode()

    def headers(secret):
        return {
            name: text.format(signed=signature(body, secret), secret=secret)
            for name, text in template.items()
        }

    assert is_authentic(headers("right"), body, b"right")
    assert not is_authentic(headers("wrong"), body, b"right")
    assert not is_authentic(headers(""), body, b"")
    assert is_push(headers("right"))
    assert [repository_key(url) for url in pushed_urls(body)] == [repository_key(URL)]


@pytest.mark.parametrize(
    ("url", "same"),
    [
        ("git@git.example.com:Team/Shop.git", True),
        ("ssh://git@ssh.git.example.com:443/team/shop.git", True),
        ("https://name:token@git.example.com/team/shop/", True),
        ("https://git.example.com/team/shop-two", False),
        ("https://example.com/team/shop", False),
    ],
)
def test_spellings_of_a_repository(url, same):
    assert (repository_key(url) == repository_key(URL)) == same


def test_the_rate_limit_allows_a_burst_and_then_a_trickle(clock):
    limit = RateLimit(2, 3, clock)
    assert [limit.allows() for _ in range(4)] == [True, True, True, False]
    clock.advance(0.5)
    assert [limit.allows() for _ in range(2)] == [True, False]


def test_only_an_authentic_push_of_sane_size_causes_a_fetch(app, start):
    def signed(body, event="push"):
        return {"X-GitHub-Event": event, "X-Hub-Signature-256": f"sha256={signature(body)}"}

    app.commit(config_map())
    good, other = (json.dumps({"repository": {"html_url": url}}).encode() for url in (app.repo.url, URL))
    huge = b" " * (LARGEST_PAYLOAD + 1)
    with start("-f", app.file, "--schedule", "0 0 29 2 *", "--time-zone", "Asia/Tokyo") as agent:
        agent.until_status("OutOfSync")
        assert agent.post(good, {"X-GitHub-Event": "push"}).status == 401
        assert agent.post(good + b" ", signed(good)).status == 401
        assert agent.post(huge, signed(huge)).status == 413
        assert agent.post(good, signed(good, "ping")).status == 200
        assert agent.post(other, signed(other)).status == 200
        for junk in (b"[1]", b"\xff", b'{"repository": {"html_url": 1}}', b"[" * 100_000):
            assert agent.post(junk, signed(junk)).status == 400
        assert agent.get("/api/webhook").status == 405
        assert any(agent.post(good, {}).status == 429 for _ in range(1000))
        agent.until_idle()
        assert agent.metric("cede_git_fetches_total") == 1

        agent.push(app.repo.url)
        agent.until(lambda: agent.metric("cede_git_fetches_total") == 2)
    assert WEBHOOK_SECRET not in agent.output
