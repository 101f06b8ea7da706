import os
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors.numpy import save_file

os.environ |= {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
pytest.register_assert_rewrite("harness")


@pytest.fixture
def federation(tmp_path):
    from harness import Federation  # Flower reads the variables above when it is imported.

    with Federation(tmp_path) as federation:
        yield federation


@pytest.fixture(params=["cpu", "simulated", "card"])
def backend(request, tmp_path):
    """The `flags` of a command and the `options` of its process, for each back end in turn."""
    from harness import SIMULATED_MODULE, WITH_DRIVER, install

    if request.param == "card" and not os.path.exists("/dev/nvidiactl"):
        pytest.skip("no GPU")
    options = {}
    if request.param == "simulated":
        (tmp_path / "prefix").mkdir()
        options = {"program": install(tmp_path / "prefix", SIMULATED_MODULE), "env": WITH_DRIVER}
    name = "cpu" if request.param == "cpu" else "cuda"
    return SimpleNamespace(kind=request.param, flags=[f"--backend={name}"], options=options)


@pytest.fixture
def start_from_zeros(tmp_path):
    """The flags for a run that starts from a float32 vector, and does not evaluate."""

    def flags(size=1):
        save_file({"0": np.zeros(size, np.float32)}, tmp_path / "zeros.safetensors")
        return [f"--initial-model={tmp_path / 'zeros.safetensors'}", "--evaluate-every=0"]

    return flags
