"""Users' text on a terminal stays text."""

import re
from collections.abc import Iterable, Sequence

# Control characters, and those that reorder or break a line as it is displayed.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")


def printable(text: str, *, keep_lines: bool = False) -> str:
    """`text` with escape sequences and other control characters spelt out."""

    def spell(match: re.Match[str]) -> str:
        return match[0] if keep_lines and match[0] == "\n" else match[0].encode("unicode_escape").decode()

    return _UNPRINTABLE.sub(spell, text)


def table(rows: Iterable[Sequence[object]]) -> list[str]:
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
