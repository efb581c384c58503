"""Jsonnet's errors, without the lines of source that they quote: those may hold a Secret's value."""

import re

from cede.config.errors import SourceError

_POSITION = re.compile(r"(?:^|[\t ])([^\s:]+):\(?(\d+):\d+", re.MULTILINE)
# These go on to quote the text or the value that was at fault.
_QUOTING = re.compile(
    r"(Unexpected|Expected .*? but got|Could not lex|Text block|Unknown escape|failed to parse \w+"
    r"|Assertion failed\.|Unrecognised conversion type|Invalid \w+).*",
    re.IGNORECASE,
)


def complaint(text: str, file: str) -> SourceError:
    first = text.strip().partition("\n")[0].removeprefix("RUNTIME ERROR: ")
    position = _POSITION.search(text)
    if position and (at := first.find(position[0].strip())) >= 0:
        first = first[at:].partition(" ")[2]
    where = f"{position[1]}:{position[2]}" if position else file
    what = _QUOTING.sub(r"\1", re.sub(r".* (is not a base \d+)", r"the text \1", first))[:300]
    importer = "" if where.startswith(file) else f" for {file}"
    return SourceError(f"Jsonnet failed{importer}: {what}", where=where)
