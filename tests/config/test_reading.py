import traceback

import pytest

from cede.config.errors import ConfigError
from cede.config.files.budget import MAX_FILE_BYTES
from cede.config.files.lines import line_of
from cede.config.files.reading import read_manifests
from cede.config.files.text import MAX_DEPTH

HEAD = "apiVersion: v1\nkind: Secret\nmetadata:\n  name: a\n"
JSON_HEAD = '{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"},\n'
BOMB = "a0: &a0 [x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 8)}]\n" for n in range(12)
)


def read(text, file="a.yaml", **options):
    return read_manifests(text.encode(), file, **options)


def test_each_document_knows_its_line():
    text = f"\ufeff{HEAD}--- # note\n{HEAD}x: |\n  ---\n---\n---\n{HEAD}".replace("\n", "\r\n")
    assert [str(each.origin) for each in read(text).documents] == ["a.yaml:1", "a.yaml:6", "a.yaml:14"]


def test_lists_are_flattened():
    text = "apiVersion: v1\nkind: SecretList\nitems:\n- metadata: {name: a}\n- metadata: {name: b}\n"
    documents = read(f"{text}---\napiVersion: v1\nkind: List\nitems:\n").documents
    assert [(each.manifest["kind"], each.origin.line) for each in documents] == [("Secret", 4), ("Secret", 5)]


def test_a_repeated_key_warns_with_both_lines_and_a_merge_override_does_not():
    parsed = read(f"{HEAD}env: [a]\nbase: &b {{p: 1}}\nenv: [b]\nown: {{<<: *b, p: 2}}\n")
    manifest = parsed.documents[0].manifest
    assert (manifest["env"], manifest["own"]) == (["b"], {"p": 2})
    assert parsed.warnings == ["a.yaml:7: the key 'env' repeats line 5; the last value wins"]
    (warning,) = read(f'{JSON_HEAD}"a": 1,\n"a": 2}}', "a.json").warnings
    assert warning.startswith("a.json:3: the key 'a' repeats line 2")


def test_an_alias_is_a_copy():
    manifest = read(f"{HEAD}a: &a {{k: [1]}}\nb: *a\n").documents[0].manifest
    manifest["a"]["k"].append(2)
    assert manifest["b"] == {"k": [1]}


BROKEN = {
    "a tab": (f"{HEAD}data:\n\tk: hunter2\n", "a.yaml:6: .*\n  Indent with spaces"),
    "an open quote": (f'{HEAD}data:\n  k: "hunter2\n', "a.yaml:6: invalid YAML"),
    "a merge conflict": (f"{HEAD}<<<<<<< HEAD\nk: hunter2\n=======\n", r"a.yaml:\d: .*\n  Resolve the merge"),
    "a Markdown fence": (f"```yaml\n{HEAD}```\n", "a.yaml:1: .*\n  Remove the Markdown fence"),
    "a no-break space": (HEAD.replace("kind: ", "kind:\xa0"), "\n  Replace the no-break space"),
    "a comment in JSON": (f'// A note.\n{JSON_HEAD}"k": 1}}', "\n  JSON has no comments"),
    "a template": (f"{HEAD}k: {{{{ hunter2 }}}}\n", "a.yaml:5: .*\n  If this is a template"),
    "an unknown alias": (f"{HEAD}k: *hunter2\n", "a.yaml:5: an alias"),
    "an alias to itself": (f"{HEAD}k: &hunter2 [*hunter2]\n", "a.yaml:5: an anchor contains"),
    "a wrong tag": (f"{HEAD}k: !!int hunter2\n", "a.yaml:5: a value does not fit"),
    "a control character": (f"{HEAD}k: hunter2\x01\n", "a.yaml:5: invalid YAML"),
    "a missing separator": (HEAD + HEAD, "a.yaml:5: a second object"),
    "text after a document's end": (f"{HEAD}...\n{HEAD}", "a.yaml:6: invalid YAML"),
    "no kind": ("apiVersion: v1\nmetadata: {name: a}\n", "a.yaml:1: the object has no `kind`"),
    "no name": ("apiVersion: v1\nkind: Secret\n", "a.yaml:1: the Secret has no `metadata.name`"),
    "a name that is a path": (HEAD.replace("name: a", "name: ../b"), "a.yaml:4: metadata.name"),
    "a number as a label": (f"{HEAD}  labels:\n    v: 1.0\n", "a.yaml:6: metadata.labels.v: .*\n.*quotes"),
    "a later document": (f"{HEAD}---\nk: hunter2\n", "a.yaml:6: the object has no"),
    "a Git LFS pointer": ("version https://git-lfs.github.com/spec/v1\n", "a.yaml: a Git LFS pointer"),
    "too deep": (f"{HEAD}k: {'[' * 5000}{']' * 5000}", "a.yaml:5: nested more than"),
    "too deep in JSON": (f'{JSON_HEAD}"k": {"[" * 5000}{"]" * 5000}}}', "nested more than"),
    "too many aliases": (HEAD + BOMB, "a.yaml:.*with this file, .* more than"),
}


@pytest.mark.parametrize("lenient", [False, True], ids=["named", "found in a folder"])
@pytest.mark.parametrize(("text", "message"), BROKEN.values(), ids=list(BROKEN))
def test_a_broken_manifest_is_an_error_that_quotes_no_value(text, message, lenient):
    with pytest.raises(ConfigError, match=message) as caught:
        read(text, lenient=lenient)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_the_limits_leave_room_for_real_files():
    assert read(f"{HEAD}k: {'[' * (MAX_DEPTH - 1)}{']' * (MAX_DEPTH - 1)}").documents
    assert read(HEAD + "".join(f"k{n}: {'word ' * 200}\n" for n in range(6000))).documents
    with pytest.raises(ConfigError, match="larger than 64 MiB"):
        read_manifests(bytes(MAX_FILE_BYTES + 1), "a.yaml")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_a_file_reads_the_same_in_each_unicode_encoding(encoding):
    assert read_manifests(HEAD.encode(encoding), "a.yaml", lenient=True) == read(HEAD)


@pytest.mark.parametrize(
    ("file", "text", "warned"),
    [
        ("values.yaml", "replicas: 2\nimage: {tag: 1}\n", False),
        ("Chart.yaml", "apiVersion: v2\nname: web\n", False),
        ("package.json", '{"name": "web"}', False),
        ("empty.yaml", "# nothing\n---\n", False),
        ("marked.yaml", f"{HEAD}# +argocd:skip-file-rendering\n", False),
        ("export.yaml", "", True),
        ("stump.yaml", "apiVersion: v1\nkin", True),
        ("notes.yaml", "a: [", True),
    ],
)
def test_files_that_are_not_manifests_are_skipped_in_a_folder(file, text, warned):
    parsed = read(text, file, lenient=True)
    assert (parsed.documents, bool(parsed.warnings)) == ([], warned)


@pytest.mark.parametrize(
    ("path", "line"),
    [(["list", 1, "k"], 14), (["list", 1, "merged"], 11), (["list", 5], 12), (["absent"], 6)],
)
def test_the_line_of_a_field(path, line):
    text = f"{HEAD}---\n{HEAD}base: &b\n  merged: 1\nlist:\n- a\n- k: 1\n  <<: *b\n"
    assert line_of(text.encode(), 6, path) == line
