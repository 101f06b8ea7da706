import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import ROOT

import fedagg

sys.path.append(str(ROOT / "bench/flower"))  # For `deployment`.


@pytest.fixture(autouse=True)
def forget_apps(monkeypatch):
    """Every toy app is a module of the same name."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("toy", None)


@pytest.fixture
def join():
    """Runs SDK clients of an app on threads, and returns their futures."""
    with ThreadPoolExecutor(16) as threads:

        def start(app, address, count=2, **options):
            clients = [
                fedagg.flower.AppClient(app, {"partition-id": i}, **options) for i in range(count)
            ]
            return [
                threads.submit(
                    fedagg.start_client, address, client, name=f"n{i}", reconnect_timeout=1
                )
                for i, client in enumerate(clients)
            ]

        yield start
