"""`templatePatch` is YAML only once it is filled in. Values are kept out of that parse, to stay text."""

import re
from typing import Any

from cede.config.files.place import Place, merge_patch
from cede.config.files.reading import read_yaml
from cede.config.manifest import Manifest, dig

_HARMLESS = re.compile(r"(-?\w[\w./+-]*)?")  # It may be a number or `true`, and cannot be a map or a list.


def patched(app: Manifest, text: str, mark: str, place: Place) -> Manifest:
    """`mark` stands before and after each value in `text`. The patch cannot change the project."""
    pieces = text.split(mark)
    safe = "".join(
        piece if index % 2 == 0 or _HARMLESS.fullmatch(piece) else f"{mark}{index}{mark}"
        for index, piece in enumerate(pieces)
    )

    def restored(tree: Any) -> Any:
        if isinstance(tree, dict):
            return {restored(key): restored(value) for key, value in tree.items()}
        if isinstance(tree, list):
            return list(map(restored, tree))
        if isinstance(tree, str):
            return re.sub(rf"{mark}(\d+){mark}", lambda found: pieces[int(found[1])], tree)
        return tree

    documents = read_yaml(safe.encode(), f"{place} (filled in)")
    patch = place.mapping(restored(documents[0]) if documents else None)
    result: Manifest = merge_patch(app, patch)
    metadata, spec = (place.at(part).mapping(result.get(part)) for part in ("metadata", "spec"))
    if added := place.at("metadata", "finalizers").sequence(dig(patch, "metadata", "finalizers")):
        others = [each for each in dig(app, "metadata", "finalizers", default=[]) if each not in added]
        metadata = metadata | {"finalizers": added + others}
    return result | {
        "metadata": metadata,
        "spec": spec | {"project": dig(app, "spec", "project", default="")},
    }
