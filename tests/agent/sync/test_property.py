"""Over random Git edits, foreign edits and ignore rules, the sync does just what the diff announced (P5).

The judge uses none of cede's diffing: it compares stored objects, and flattens them by itself.
"""

import random

import pytest

from tests.support.apps import config_map, container, edited
from tests.support.rollouts import deployment, destination, virtual_service

KINDS = {"ConfigMap": "settings", "Deployment": "web", "VirtualService": "web"}
MANAGERS = ["kubectl-edit", "tuner", "kubectl-client-side-apply"]
RULES = [
    {"kind": "ConfigMap", "jsonPointers": ["/data/a"]},
    {"jsonPointers": ["/metadata/labels/b"]},
    {"kind": "Deployment", "jqPathExpressions": [".spec.template.spec.containers[].image"]},
    {
        "kind": "Deployment",
        "jqPathExpressions": ['.spec.template.spec.containers[].env[]? | select(.name == "c")'],
    },
    {"kind": "VirtualService", "jqPathExpressions": [".spec.http[].route[].weight"]},
    {"kind": "VirtualService", "jsonPointers": ["/spec/http/0/timeout"]},
    {"managedFieldsManagers": ["tuner"]},
]


def toggle(rng, mapping, key, value):
    if key in mapping and rng.random() < 0.5:
        del mapping[key]
    else:
        mapping[key] = value


def edit_list(rng, items, new):
    named = [each for each in items if each["name"] == new["name"]]
    if not named:
        items.insert(rng.randint(0, len(items)), new)
    elif len(items) > 1 and rng.random() < 0.3:
        items.remove(named[0])
    elif rng.random() < 0.3:
        items.reverse()
    else:
        named[0].update(new)


def mutate(rng, manifest):
    key, number = rng.choice("abc"), rng.randint(1, 9)
    if rng.random() < 0.2:
        toggle(rng, manifest["metadata"].setdefault("labels", {}), key, str(number))
    elif manifest["kind"] == "ConfigMap":
        toggle(rng, manifest.setdefault("data", {}), key, str(number))
    elif manifest["kind"] == "Deployment":
        rng.choice(
            [
                lambda: container(manifest).update(image=f"app:{number}"),
                lambda: toggle(rng, manifest["spec"], "revisionHistoryLimit", number),
                lambda: toggle(rng, container(manifest), "resources", {"limits": {"cpu": f"{number}000m"}}),
                lambda: edit_list(
                    rng, container(manifest).setdefault("env", []), {"name": key, "value": str(number)}
                ),
            ]
        )()
    elif rng.random() < 0.3:
        toggle(rng, rng.choice(manifest["spec"]["http"]), "timeout", f"{number}s")
    else:
        edit_list(
            rng,
            manifest["spec"]["http"],
            {"name": key, "route": [destination("x", 100 - number), destination("z", number)]},
        )


def content(live):
    """Without status, and without what the server and its controllers note."""
    return {"metadata": {"labels": live["metadata"].get("labels", {})}} | {
        name: live.get(name, {}) for name in ("spec", "data")
    }


def leaves(tree, path=""):
    if isinstance(tree, dict):
        return {
            at: leaf
            for key, child in tree.items()
            for at, leaf in leaves(child, f"{path}.{key}".lstrip(".")).items()
        }
    if isinstance(tree, list) and tree and isinstance(tree[0], dict):
        labels = [
            f"name={x['name']}"
            if "name" in x
            else f"host={x['destination']['host']}"
            if "destination" in x
            else i
            for i, x in enumerate(tree)
        ]
        return {
            at: leaf
            for label, child in zip(labels, tree, strict=True)
            for at, leaf in leaves(child, f"{path}[{label}]").items()
        }
    return {path: tree}


def is_within(path, root):
    return path == root or path.startswith((f"{root}.", f"{root}["))


def assert_announced(report, before, after):
    assert content(report["after"] or before) == content(after)
    old, new = leaves(content(before)), leaves(content(after))
    changed = {path for path in old.keys() | new.keys() if old.get(path) != new.get(path)}
    roots = [change["path"] for change in report["changes"] if not change["reordered"]]
    assert [path for path in changed if not any(is_within(path, root) for root in roots)] == []
    assert [root for root in roots if not any(is_within(path, root) for path in changed)] == []


@pytest.mark.parametrize("seed", range(6))
def test_the_sync_changes_exactly_what_the_diff_announced(app, seed):
    rng = random.Random(seed)
    workload = edited(deployment(replicas=0), lambda it: it["spec"].update(paused=True))
    git = [config_map(a="1", b="1"), workload, virtual_service(destination("x", 100), destination("z", 0))]
    for manifest in git:
        app.cluster.create(app.placed(manifest), rng.choice(["helm", "argocd-controller", "someone"]))
    announced = 0
    for _ in range(8):
        rules = rng.sample(RULES, rng.randint(0, 3))
        app.ignore(*rules)
        for _ in range(rng.randint(0, 4)):
            mutate(rng, rng.choice(git))
        for kind in rng.choices(list(KINDS), k=rng.randint(0, 3)):
            fixed = rng.random()  # An edit that is tried again must be the same edit.
            app.tamper(
                kind,
                KINDS[kind],
                lambda it, fixed=fixed: mutate(random.Random(fixed), it),
                rng.choice(MANAGERS),
            )
        app.commit(*git)
        before = {kind: app.get(kind, name) for kind, name in KINDS.items()}
        diff = app.diff()
        app.sync()
        for kind, name in KINDS.items():
            assert_announced(diff.objects[f"{kind}/{name}"], before[kind], app.get(kind, name))
        if not rules:
            for manifest in git:
                wanted, live = (
                    leaves(content(manifest)),
                    leaves(content(app.get(manifest["kind"], KINDS[manifest["kind"]]))),
                )
                assert {
                    path for path in wanted if str(wanted[path]).removesuffix("000m") != str(live.get(path))
                } == set()
        announced += len(diff.changes())
        app.assert_converged()
    assert announced > 5
