"""Optional outside material beside the checkout: official CRDs and a corpus of real manifests."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SHARED = Path(os.environ.get("CEDE_TEST_SHARED") or ROOT.parent / "shared")


def require_shared(*parts):
    """The path of `parts` in the shared folder. Skips the test where it is absent."""
    path = SHARED.joinpath(*parts)
    if not path.exists():
        pytest.skip(f"needs {Path('../shared', *parts)}, which is not there")
    return path
