"""Errors hide passwords and a Secret's values (P8), and keep their own words."""

import pytest

from cede.agent.sources.common.urls import display_url
from cede.config.secrets import scrub
from cede.diffing.masking import storable
from tests.agent.sources.apps import app, failure
from tests.support.apps import secret

CHART = {"Chart.yaml": "apiVersion: v2\nname: web\nversion: 1.0.0\n"}


@pytest.mark.parametrize(
    "start",
    [
        "https://me:12/hunter2",
        "https://me:/hunter2",
        "https://first.last:12/hunter2",
        "https://me@corp.test:12/hunter2",
        "https://me:hunter2 x",
        "https://me:x?hunter2",
        "https://token/hunter2",
        "https:/me:hunter2",
        "me:hunter2",
    ],
)
def test_a_password_is_cut_from_a_url_however_it_is_written(start):
    assert display_url(f"{start}@git.test/repo").removeprefix("https://") == "git.test/repo"


@pytest.mark.parametrize(
    "url", ["https://git.test:8443/a", "https://git.test/~me@corp/a", "git@git.test:a", "file:///a@b/c"]
)
def test_a_url_without_a_password_is_shown_whole(url):
    assert display_url(url) == url


def test_a_password_with_a_slash_is_not_taken_for_a_port_and_a_path(renderer):
    said = failure(renderer, app("https://localhost:1/hunter2@127.0.0.1:1/repo"))
    assert "Percent-encode" in said
    assert "hunter2" not in said


@pytest.mark.parametrize(
    ("value", "said", "shown"),
    [
        ("in", "the Secret is invalid", "the Secret is invalid"),
        ("1", 'v1: "1" is too short', 'v1: "***" is too short'),
        ("a<b>&\u00e9", 'got "a\\u003cb\\u003e\\u0026\u00e9"', 'got "***"'),
        ("first-line\nsecond-line\n", "cannot parse second-line", "cannot parse ***"),
        ("hunter2", "got [104 117 110 116 101 114 50]", "got [***]"),
        ("hunter2", "got user%3Ahunter2x", "got user%3A***x"),
    ],
)
def test_a_servers_message_loses_the_values_alone(value, said, shown):
    assert scrub(said, secret(password=value)) == shown


@pytest.mark.parametrize("version", ["v1", "core/v1"])
@pytest.mark.parametrize("section", ["stringData", "stringdata"])
def test_the_intent_to_apply_an_invalid_secret_holds_no_value(version, section):
    assert "hunter2" not in str(storable(secret() | {"apiVersion": version, section: {"p": "hunter2"}}))


@pytest.mark.parametrize(
    ("template", "values", "shown"),
    [
        ('{{ fail "the lock file is stale" }}', {"type": "file"}, "the lock file is stale"),
        ("{{ .Values.redis.a.b }}", {"cache": "redis", "format": "yaml"}, "a.yaml:1:10"),
        ("{{ fail .Values.x }}", {"x": "swordfish"}, "): ***"),
        ("{{ range .Values.x }}{{ end }}", {"x": "swordfish"}, "over ***"),
        ('{{ fail (cat "so" .Values.x "then") }}', {"x": "hunter2"}, "so *** then"),
        ('{{ fail (cat "so" .Values.secrets.x "then") }}', {"secrets": {"x": "swordfish"}}, "so *** then"),
    ],
)
def test_helm_keeps_its_own_words(renderer, repo, helm, template, values, shown):
    repo.commit(CHART | {"templates/a.yaml": template})
    assert shown in failure(renderer, app(repo.url, helm={"valuesObject": values}))
