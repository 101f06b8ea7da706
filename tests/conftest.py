import os

import pytest

os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
pytest.register_assert_rewrite("harness")


@pytest.fixture
def federation(tmp_path):
    from harness import Federation  # Flower reads the variable above when it is imported.

    with Federation(tmp_path) as federation:
        yield federation
