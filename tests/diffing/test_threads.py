"""Objects are compared side by side, and Python 3.11's `ast.parse` can crash when two threads are in it."""

import ast
from unittest.mock import patch

from cede.diffing.changes import differing_paths
from cede.diffing.trees import align, show


def test_a_diff_parses_no_python_and_keeps_the_fields_in_order():
    names = [f"key{number}" for number in range(12)]
    with patch("ast.parse", wraps=ast.parse) as parse:
        differing_paths({"a": 1}, {"a": 2})  # Imports DeepDiff.
        parse.reset_mock()
        paths = differing_paths({"data": dict.fromkeys(names, 1)}, {"data": dict.fromkeys(names, 2)})
        in_lists = differing_paths(*align({"a": [{"name": "x", "__b": 1}, {}]}, {"a": [{"name": "x"}]}))
    assert (paths, parse.call_count) == ([("data", name) for name in names], 0)
    assert list(map(show, in_lists)) == ["a[name=x].__b", "a[1]"]
