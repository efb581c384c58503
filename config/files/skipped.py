"""A file that is in Git, and that a render passed over. What it used to hold must not look removed."""

import posixpath
import re

import msgspec

from cede.config.manifest import ObjectKey

_NEVER_A_MANIFEST = re.compile(r"(^|/)(\.|values|chart\.|package[-.]|renovate\.)[^/]*$", re.IGNORECASE)


class Skipped(msgspec.Struct, frozen=True, array_like=True):
    file: str
    # The kinds and names in it, where it can still be read. A namespace may have been filled in since.
    holds: frozenset[tuple[str, str]] | None = None
    credited_to: str = ""  # The origin that its objects would have, if not the file itself.

    def may_hold(self, key: ObjectKey, origin: str) -> bool:
        """`origin` is the file that the object last came from. Older records do not know it."""
        if self.holds and (key.kind, key.name) in self.holds:
            return True
        if not origin:
            return self.holds is None and not _NEVER_A_MANIFEST.search(self.file)
        path = (self.credited_to or self.file).casefold()
        if posixpath.basename(path) == "chart.yaml":  # Without it, the templates are not rendered.
            path = posixpath.join(posixpath.dirname(path), "templates")
        return f"{origin.casefold()}/".startswith(f"{path}/")
