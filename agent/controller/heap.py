"""Keeps a long-lived process close to the size of what it holds."""

import ctypes
import gc
import platform
from functools import cache

_COLLECT_EVERY = 50_000  # Manifests have no cycles, and the collector would scan them again and again.
_M_ARENA_MAX = -8


def tune() -> None:
    """Call this before starting threads: glibc would give each an arena, and each would stay at its peak."""
    gc.set_threshold(_COLLECT_EVERY)
    if glibc := _glibc():
        glibc.mallopt(_M_ARENA_MAX, 1)


def trim() -> None:
    """Return to the system what a large render or listing has left free. Plans have cycles."""
    gc.collect()
    if glibc := _glibc():
        glibc.malloc_trim(0)


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
