import pytest


@pytest.fixture
def browser(tmp_path):
    from chromium import Chromium

    with Chromium(tmp_path) as browser:
        yield browser
