"""Lists go by identity, and field sets survive the trip through the server's format."""

import random

import pytest
from msgspec import UNSET

from cede.diffing import fieldsets, trees
from cede.diffing.changes import edits_between


def spec(**fields):
    return {"apiVersion": "v1", "kind": "Thing", "metadata": {"name": "a"}, "spec": fields}


def lane(prefix, *weights):
    return {
        "match": [{"prefix": prefix}],
        "route": [{"destination": {"host": h}, "weight": w} for h, w in zip("xy", weights, strict=False)],
    }


CASES = {  # Before, after, and the paths that differ.
    "an item inserted by name": (
        {"env": [{"name": "B"}]},
        {"env": [{"name": "A"}, {"name": "B"}]},
        ["spec.env[name=A]"],
    ),
    "an unnamed item inserted": (
        {"http": [lane("/a", 1)]},
        {"http": [lane("/b", 1), lane("/a", 1)]},
        ["spec.http[0']"],
    ),
    "an unnamed item edited": (
        {"http": [lane("/a", 1, 2)]},
        {"http": [lane("/a", 1, 3)]},
        ["spec.http[0].route[host=y].weight"],
    ),
    "one volume mounted twice": (
        {"mounts": [{"name": "v", "mountPath": "/a"}, {"name": "v", "mountPath": "/b"}]},
        {"mounts": [{"name": "v", "mountPath": "/b"}]},
        ["spec.mounts[mountPath=/a]"],
    ),
    "a renamed item is another item": (
        {"env": [{"name": "A"}]},
        {"env": [{"name": "B"}]},
        ["spec.env[name=A]", "spec.env[name=B]"],
    ),
    "order alone": (
        {"env": [{"name": "A"}, {"name": "B"}]},
        {"env": [{"name": "B"}, {"name": "A"}]},
        ["spec.env"],
    ),
    "a list of scalars is one value": ({"args": ["a", "b"]}, {"args": ["b", "a"]}, ["spec.args"]),
    "a change of type": ({"a": {"b": 1}}, {"a": [{"b": 1}]}, ["spec.a"]),
    "text is not a number": ({"a": "1"}, {"a": 1}, ["spec.a"]),
    "an odd key is quoted": ({"a": {"x.y/z": 1}}, {"a": {"x.y/z": 2}}, ['spec.a["x.y/z"]']),
    "null is absence": ({"a": None}, {}, []),
}


@pytest.mark.parametrize(("before", "after", "paths"), CASES.values(), ids=list(CASES))
def test_differences(before, after, paths):
    assert [change.path for change in edits_between(spec(**before), spec(**after))] == paths


def random_tree(rng, depth=3):
    if depth == 0 or rng.random() < 0.2:
        return rng.choice([0, 2, "a", "", ["x"], []])
    if rng.random() < 0.4:
        return [
            {rng.choice(["name", "port", "other"]): rng.choice("abc"), "v": random_tree(rng, depth - 1)}
            for _ in range(rng.randint(1, 3))
        ]
    return {key: random_tree(rng, depth - 1) for key in rng.sample("abc", rng.randint(0, 3))}


@pytest.mark.parametrize("seed", range(5))
def test_aligning_loses_nothing_and_only_equal_trees_have_no_differences(seed):
    rng = random.Random(seed)
    for _ in range(200):
        one, other = (spec(a=random_tree(rng)) for _ in range(2))
        assert [trees.plain(each) for each in trees.align(one, other, key_scalars=rng.random() < 0.5)] == [
            one,
            other,
        ]
        changes = edits_between(one, other)
        assert bool(changes) == (one != other)
        assert all(
            change.live != change.desired and (change.live, change.desired) != (UNSET, UNSET)
            for change in changes
        )


def test_field_sets_round_trip_and_find_items_whose_key_git_leaves_to_a_default():
    port = 'k:{"port":80,"protocol":"TCP"}'
    fields = {"f:spec": {"f:ports": {port: {".": {}, "f:name": {}}}, "f:selector": {}}}
    paths = fieldsets.parse(fields)
    assert fieldsets.serialise(paths) == fields
    ports = [{"port": 80, "protocol": "UDP"}, {"port": 80, "name": "web"}]
    assert fieldsets.locate(spec(ports=ports), ("f:spec", "f:ports", port, "f:name")) == (
        "spec",
        "ports",
        1,
        "name",
    )
