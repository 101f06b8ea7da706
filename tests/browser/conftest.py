import os

import pytest

os.environ["FLWR_TELEMETRY_ENABLED"] = "0"


@pytest.fixture
def federation(tmp_path):
    from harness import Federation  # Flower reads the variable above when it is imported.

    with Federation(tmp_path) as federation:
        yield federation


@pytest.fixture
def browser(tmp_path):
    from chromium import Chromium

    with Chromium(tmp_path) as browser:
        yield browser
