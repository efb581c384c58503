import pytest

from tests.agent.web.crowd import Crowd
from tests.support.browser import browser, page

__all__ = ["browser", "page"]


@pytest.fixture
def crowd():
    with Crowd() as serving:
        yield serving
