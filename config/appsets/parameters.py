"""What generators yield. Go templates get trees, and the plain style gets text under dotted names."""

import json
import posixpath
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from cede.config.files.place import Place

Parameters = dict[str, Any]


def as_text(value: Any) -> str:
    """As Go prints a value that came from JSON, where every number is a float."""
    match value:
        case str():
            return value
        case None:
            return "<nil>"
        case bool():
            return str(value).lower()
        case list():
            return f"[{' '.join(map(as_text, value))}]"
        case dict():
            return f"map[{' '.join(f'{key}:{as_text(value[key])}' for key in sorted(value))}]"
    number = Decimal(repr(float(value))).normalize()
    exponent = number.adjusted()
    return f"{number:f}" if -4 <= exponent < 6 else f"{number.scaleb(-exponent):f}e{exponent:+03d}"


def flattened(tree: Any, prefix: str = "") -> dict[str, str]:
    flat: dict[str, str] = {}
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        name = f"{prefix}{key}"
        flat |= flattened(value, f"{name}.") if isinstance(value, dict | list) else {name: as_text(value)}
    return flat


def normalized(name: str) -> str:
    return re.sub(r"[^-a-z0-9.]", "-", name.lower())[:253].strip("-.")


def overlaid(base: Any, over: Any, *, skip_empty: bool = False) -> Any:
    """Maps merge, and anything else in `over` replaces what `base` has."""
    if isinstance(base, dict) and isinstance(over, dict):
        return base | {
            key: overlaid(base.get(key), each, skip_empty=skip_empty) for key, each in over.items()
        }
    return base if skip_empty and not over and base is not None else over


def of_element(element: Parameters, place: Place, *, go: bool) -> Parameters:
    if go:
        return element
    values = place.at("values").text_map(element.get("values"))
    others = place.text_map({key: value for key, value in element.items() if key != "values"})
    return others | flattened(values, "values.")


def of_path(folder: str, file: str, prefix: str, *, go: bool) -> Parameters:
    names = {"basename": posixpath.basename(folder)} | ({"filename": file} if file else {})
    names |= {f"{key}Normalized": normalized(name) for key, name in names.items()}
    if go:
        tree = {"path": {"path": folder, "segments": folder.split("/"), **names}}
        return {prefix: tree} if prefix else tree
    path = f"{prefix}.path" if prefix else "path"
    segments = {f"{path}[{index}]": name for index, name in enumerate(folder.split("/"))}
    return {path: folder} | flattened(names, f"{path}.") | segments


def combined(first: Parameters, second: Parameters, place: Place, *, go: bool) -> Parameters:
    """One cell of a matrix."""
    if go:
        return dict(overlaid(second, first))
    one, other = ({key: as_text(value) for key, value in each.items()} for each in (first, second))
    if clashes := [key for key in one if other.get(key, one[key]) != one[key]]:
        hint = "Rename one, or give a Git generator a `pathParamPrefix`."
        raise place.error(f"both generators give the parameter `{clashes[0]}`, with different values", hint)
    return one | other


def merged(
    lists: Sequence[list[Parameters]], keys: Sequence[str], place: Place, *, go: bool
) -> list[Parameters]:
    """The first generator says which there are, and each later one overrides those that it matches."""
    indexes: list[dict[str, Parameters]] = []
    for number, rows in enumerate(lists):
        indexes.append({})
        for row in rows:
            identity = json.dumps({key: row.get(key) for key in keys}, sort_keys=True)
            if identity in indexes[-1]:
                hint = "Choose `mergeKeys` that tell them apart. With goTemplate they cannot be nested."
                raise place.at("generators", number).error(f"two of its results have {identity}", hint)
            indexes[-1][identity] = row
    result = indexes[0]
    for index in indexes[1:]:
        for identity in index.keys() & result.keys():
            base, over = result[identity], index[identity]
            result[identity] = overlaid(base, over) if go else base | over
    return list(result.values())
