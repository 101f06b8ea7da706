import os

import pytest

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["serve", "simulate"])
def run(request):
    """Runs a federation of toy clients, over gRPC and then simulated."""
    import toy

    return getattr(toy, request.param)
