import pytest

from tests.dashboard.crowd import Crowd
from tests.support.browser import browser, page

__all__ = ["browser", "page"]


@pytest.fixture
def crowd():
    with Crowd() as serving:
        yield serving
