import numpy as np
import pytest
from safetensors.numpy import save_file


@pytest.fixture
def start_from_zeros(tmp_path):
    """The flags for a run that starts from a float32 vector, and does not evaluate."""

    def flags(size=1):
        save_file({"0": np.zeros(size, np.float32)}, tmp_path / "zeros.safetensors")
        return [f"--initial-model={tmp_path / 'zeros.safetensors'}", "--evaluate-every=0"]

    return flags
