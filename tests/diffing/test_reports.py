"""Every format keeps users' text as text, and JSON keeps to its published schema."""

import json
import re
from html.parser import HTMLParser

import jsonschema
import pytest

from cede.agent.cli.output import print_json
from cede.diffing.reports.html import as_html
from cede.diffing.reports.markdown import COMMENT_LIMIT, as_markdown
from cede.diffing.reports.text import as_text
from cede.diffing.reports.unified import as_unified
from cede.diffing.results import (
    Action,
    AppDiff,
    Cause,
    Change,
    DiffReport,
    ObjectDiff,
    OpenLoan,
    RuleUse,
    Status,
)
from tests.support.apps import config_map
from tests.support.shared import ROOT

SCHEMA = ROOT / "docs" / "diff.schema.json"
HOSTILE = '\x1b]0;title\x07\x9b2J\u202e```\n<script>alert(1)</script><img src=x>"@everyone'


def report(text="plain", objects=1):
    change = Change(
        path=f"data.{text}", cause=Cause.BOTH, by=text, base=text, live=text, desired={text: [text] * 20}
    )
    hidden = Change(path="data.b", cause=Cause.IGNORED, by=text, live=text, desired="2", hides_git_edit=True)
    details = {
        "origin": text,
        "note": text,
        "changes": (change,),
        "kept": (hidden,),
        "loans": (OpenLoan(rollout=text),),
    }
    details |= {"before": config_map(a=text), "after": config_map(a="2"), "stale_managers": (text,)}
    diffs = [
        ObjectDiff(
            group="", kind="ConfigMap", namespace=text, name=f"{text}{n}", action=Action.UPDATE, **details
        )
        for n in range(objects)
    ]
    diffs.append(
        ObjectDiff(
            group="", kind=text, namespace="", name=text, action=Action.CREATE, after=config_map(a=text)
        )
    )
    about = {
        "source": text,
        "revision": text,
        "warnings": (text,),
        "hooks": (text,),
        "rules": (RuleUse(rule=text),),
    }
    broken = AppDiff(name=text, status=Status.UNKNOWN, error=text)
    return DiffReport(
        apps=(AppDiff(name=text, status=Status.OUT_OF_SYNC, objects=tuple(diffs), **about), broken)
    )


@pytest.mark.parametrize("render", [as_text, as_unified, as_markdown, as_html])
def test_no_control_character_reaches_the_reader(render):
    printed = render(report(HOSTILE), show_ignored=True)
    assert "alert(1)" in printed
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", printed)


def test_json_escapes_control_characters_and_loses_nothing(capsys):
    print_json(report(HOSTILE))
    printed = capsys.readouterr().out
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", printed)
    assert json.loads(printed)["apps"][0]["warnings"] == [HOSTILE]


def test_markup_in_a_manifest_adds_nothing_to_the_page():
    def tags(page):
        found, parser = set(), HTMLParser()
        parser.handle_starttag = lambda tag, attributes: found.add((tag, *(name for name, _ in attributes)))
        parser.feed(page)
        return found

    assert tags(as_html(report(HOSTILE))) == tags(as_html(report()))
    assert not re.search(r"<script|<link|https?://|url\(", as_html(report()))


def test_markdown_keeps_users_text_inside_code():
    outside = re.sub(r"(?ms)^(`{3,})\w*\n.*?^\1$", "", as_markdown(report(HOSTILE)))
    outside = re.sub(r"(?<!`)(`+)(?!`).*?(?<!`)\1(?!`)", "", outside)
    assert "**update**" in outside
    assert not re.search("[<@`]", outside)


def test_markdown_fits_a_comment_and_says_when_it_is_cut():
    assert "Cut to fit" not in as_markdown(report())
    long = as_markdown(report(objects=2000))
    assert len(long.encode()) <= COMMENT_LIMIT
    assert "2000 to update" in long
    assert re.search(r"Cut to fit a comment:\*\* \d+ more parts", long)


def test_text_has_the_summary_first_and_colour_only_when_asked():
    plain = as_text(report())
    assert plain.startswith("plain: OutOfSync at plain: 1 to create, 1 to update, 1 Git edit hidden")
    assert re.sub("\x1b\\[[0-9;]*m", "", coloured := as_text(report(), colour=True)) == plain != coloured


def test_unified_is_a_patch_of_the_yaml():
    assert "--- live/ConfigMap/plain/plain0\n+++ git/ConfigMap/plain/plain0\n@@" in as_unified(report())
    assert '\n-  a: plain\n+  a: "2"\n' in as_unified(report())


def test_a_real_diff_keeps_to_the_schema_and_respects_no_color(app):
    app.deploy(config_map(a="1"), config_map("old"))
    app.commit(config_map(a="2"), config_map("new"), without=[config_map("old")])
    jsonschema.validate(app.run("diff", "-o", "json", expect=1).json, json.loads(SCHEMA.read_text()))
    for variables, coloured in [
        ({}, False),
        ({"FORCE_COLOR": "1"}, True),
        ({"FORCE_COLOR": "1", "NO_COLOR": "1"}, False),
    ]:
        environment = {"FORCE_COLOR": None, "NO_COLOR": None} | variables
        assert ("\x1b[" in app.cede("diff", *app.flags, env=environment).stdout) == coloured
