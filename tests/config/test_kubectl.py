"""A file gives the objects that the real kubectl reads from it."""

import codecs
import json
import random
import subprocess

import pytest

from cede.agent.sandbox.binaries import find_binary
from cede.config.errors import ConfigError
from cede.config.files.reading import read_manifests
from cede.config.files.yaml_writing import dump_yaml

HEAD = "apiVersion: reading.test/v1\nkind: Sample\nmetadata:\n  name: a\n"
AS_JSON = (
    '{\n\t"apiVersion": "reading.test/v1", "kind": "Sample", "metadata": {"name": "a"},\n\t"spec": %s\n}'
)

SCALARS = """
    y Y n N yes on True No OFF oN tRue ~ Null 0644 0x1F 0b101 +12 1_000 1_000.5 .5 0o644 0O644 0X1F 089 08
    1e3 1.0e3 1e-3 -.5 1234e56 12345e7 1.0 1. 1.0e+3 -0.0 1.10 1e999 12:30:45 22:22 1:30.5 2024-01-02
    2024-01-02T03:04:05Z 2024-13-45 0x_ = << 9007199254740993 9223372036854775807 9223372036854775808
    123456789012345678901234567890 -0b11 -0x1F 1e21 1e-7 "089" '12345e7' 1.2.3 _1 +.5 1__0 0b-1
"""
KEYS = "1 0644 1.0 1.5 3.14159265358979 2024-01-02 on y n 1e7 0.00001 -0 ="
BODIES = [
    *(f"spec: {scalar}" for scalar in SCALARS.split()),
    *(f"spec:\n  {key}: a" for key in KEYS.split()),
    "spec:",
    "spec: 2024-01-02 03:04:05",
    "spec: {1: a, true: b}",
    "spec: {a: {x: 1}, a: {z: 2}}",
    "base: &b {p: 1, q: 1}\nspec: {<<: *b, p: 2}",
    "base: &b {p: 1, q: 1}\nspec: {p: 2, <<: *b}",
    "a: &a {p: 1}\nb: &b {p: 2, q: 2}\nspec: {<<: [*a, *b]}",
    "a: &a 1\nb: &a 2\nspec: *a",
    "spec: [!foo 12, !!binary aGk=, !!set {a}, !!str 1, !!int '1', !!float 1, ! 12]",
    "spec:\ta\tb",
    "spec: |\n  a\n  ---\n  b",
    "spec: >-\n  a\n\n  b",
    "spec: |+\n  a\n\n",
    'spec: "\\u00e9\\x41\\0 \U0001f600"',
    "  annotations:\n  labels:\nspec: 1",
    "  annotations: {}\nspec: 1",
]
THREE = f"{HEAD}spec: |\n  a\n  ---\n  b\n--- # note\n{HEAD}---\n---\n# only\n---\nnull\n---#\n{HEAD}"
FILES = {
    "separators": THREE.encode(),
    "CRLF and a BOM": codecs.BOM_UTF8 + THREE.replace("\n", "\r\n").encode(),
    "UTF-16 LE": codecs.BOM_UTF16_LE + THREE.encode("utf-16-le"),
    "UTF-16 BE": codecs.BOM_UTF16_BE + THREE.encode("utf-16-be"),
    "a BOM on a later document": f"{HEAD}---\n\ufeff{HEAD}".encode(),
    "invalid UTF-8": f"{HEAD}spec: caf".encode() + b"\xe9 x\n",
    "a block with no final newline": f"{HEAD}spec: |\n  a".encode(),
    "a document end": f"{HEAD}...\n---\n{HEAD}".encode(),
    "a List": f"apiVersion: v1\nkind: List\nitems: [{AS_JSON % 1}, {AS_JSON % 2}]".encode(),
    "JSON": (AS_JSON % '[1.0, 1e3, 9223372036854775808, "a\\/b", "\\ud83d\\ude00", "\\ud83d"]').encode(),
    "joined JSON": (AS_JSON % 1 + AS_JSON % '{"a": 1, "a": 2}').encode(),
    "flow style": b"{apiVersion: reading.test/v1, kind: Sample, metadata: {name: a}, spec: y}",
}
REFUSED = {
    "infinity": f"{HEAD}spec: .inf",
    "NaN": f"{HEAD}spec: .nan",
    "a null key": f"{HEAD}spec: {{null: 1}}",
    "a list as a key": f"{HEAD}spec: {{[a]: 1}}",
    "an alias into another document": f"{HEAD}spec: &a 1\n---\n{HEAD}spec: *a",
    "an empty map": f"{HEAD}---\n{{}}",
    "a bare scalar": f"{HEAD}---\nword",
    "a number as a label": f"{HEAD}  labels: {{a: 1}}",
    "surrogates": f'{HEAD}spec: "\\ud83d\\ude00"',
}


def kubectl(*arguments, data, kubeconfig="/dev/null"):
    command = [find_binary("kubectl", pinned=True), f"--kubeconfig={kubeconfig}", *arguments]
    done = subprocess.run(command, input=data, capture_output=True, timeout=60)
    if done.returncode:
        raise ValueError(done.stderr.decode())
    return done.stdout.decode()


def theirs(data):
    """Removing an annotation that is not there makes kubectl print what it read, with no server."""
    text = kubectl("annotate", "--local", "-f", "-", "-o", "json", "absent-", data=data)
    return [without_empty_maps(json.loads(f"{each}\n}}")) for each in text.split("\n}\n")[:-1]]


def ours(data):
    return [without_empty_maps(each.manifest) for each in read_manifests(data, "sample.yaml").documents]


def without_empty_maps(manifest):
    """As the API server stores it."""
    return manifest | {"metadata": {key: value for key, value in manifest["metadata"].items() if value}}


def typed(tree):
    """Tells true from 1 and 1 from 1.0. Past int64, Go prints a float with no point."""
    loaded = json.loads(
        json.dumps(tree), parse_int=lambda n: int(n) if -(2**63) <= int(n) < 2**63 else float(n)
    )
    return json.dumps(loaded, sort_keys=True)


def stream(bodies):
    return "---\n".join(f"{HEAD}{body}\n" for body in bodies).encode()


def assert_same(bodies):
    data = stream(bodies)
    rows = zip(bodies, ours(data), theirs(data), strict=True)
    assert [row for row in rows if typed(row[1]) != typed(row[2])] == []


def test_scalars_keys_merges_and_tags():
    assert_same(BODIES)


def number_like(count):
    chance = random.Random(7)
    pieces = [*"0011789._-+eExob:", "00", "0x", "0o", "0b", "e+", "F", "922337203685477580", "2024-01-02"]
    words = {"".join(chance.choices(pieces, k=chance.randint(1, 5))) for _ in range(count)}
    return sorted(word for word in words if word != "-" and not word.endswith(":"))


def test_random_number_like_words():
    assert_same([f"spec: {word}" for word in number_like(3000)])


def test_written_yaml_is_read_back_unchanged():
    texts = [
        *SCALARS.split(),
        *number_like(1500),
        "",
        " a",
        "a\n",
        "\na\n\n",
        "a\r\nb",
        "\x85",
        "---",
        "\ufeffa",
    ]
    manifest = ours(HEAD.encode())[0] | {"spec": {text: text for text in texts}, "more": [1e21, 1e-7, 0.5]}
    data = dump_yaml(manifest).encode()
    assert typed(theirs(data)) == typed(ours(data)) == typed([manifest])


@pytest.mark.parametrize("data", FILES.values(), ids=list(FILES))
def test_encodings_and_layouts(data):
    assert typed(ours(data)) == typed(theirs(data)) != "[]"


@pytest.mark.parametrize("text", REFUSED.values(), ids=list(REFUSED))
def test_both_refuse(text):
    with pytest.raises(ValueError, match=r"error|Error"):
        kubectl("label", "--local", "-f", "-", "-o", "json", "x=y", data=text.encode())
    with pytest.raises(ConfigError, match=r"^sample\.yaml:\d+"):
        ours(text.encode())


def test_real_manifests(shared):
    files = sorted((shared / "corpus").glob("[or]*/*.yaml"))
    data = b"\n---\n".join(file.read_bytes() for file in files)
    assert typed(ours(data)) == typed(theirs(data)) != "[]"


SCHEMALESS = """\
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: samples.reading.test}
spec:
  group: reading.test
  scope: Namespaced
  names: {kind: Sample, plural: samples}
  versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
"""


def test_the_api_server_stores_the_same_objects(sandbox, namespace):
    def run(*arguments, data=b""):
        return kubectl(f"--namespace={namespace}", *arguments, data=data, kubeconfig=sandbox.kubeconfig)

    run("apply", "-f", "-", data=SCHEMALESS.encode())
    run("wait", "--for=jsonpath={.status.acceptedNames.kind}=Sample", "crd/samples.reading.test")
    run("wait", "--for=condition=Established", "crd/samples.reading.test")
    sample = HEAD + "spec:\n" + "".join(f"  - {scalar}\n" for scalar in SCALARS.split())
    config_map = (
        "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\ndata:\n  a: =\n  b: 2024-01-02\n  c: 22:22\n"
    )
    for text, field, path in (
        (sample, "spec", f"/apis/reading.test/v1/namespaces/{namespace}/samples"),
        (config_map, "data", f"/api/v1/namespaces/{namespace}/configmaps"),
    ):
        expected = json.loads(run("create", "-f", "-", "-o", "json", data=text.encode()))
        manifest = ours(text.encode())[0] | {"metadata": {"name": "b"}}
        stored = json.loads(run("create", "--raw", path, "-f", "-", data=json.dumps(manifest).encode()))
        assert typed(stored[field]) == typed(expected[field])
