import os

import numpy as np
import pytest
from safetensors.numpy import save_file

os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
pytest.register_assert_rewrite("harness")


@pytest.fixture
def federation(tmp_path):
    from harness import Federation  # Flower reads the variable above when it is imported.

    with Federation(tmp_path) as federation:
        yield federation


@pytest.fixture
def start_from_zeros(tmp_path):
    """The flags for a run that starts from a float32 vector, and does not evaluate."""

    def flags(size=1):
        save_file({"0": np.zeros(size, np.float32)}, tmp_path / "zeros.safetensors")
        return [f"--initial-model={tmp_path / 'zeros.safetensors'}", "--evaluate-every=0"]

    return flags
