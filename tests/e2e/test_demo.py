import gzip
from pathlib import Path

import numpy as np
import pytest
from harness import RunFolder, fedagg

DATA = Path("/usr/share/datasets/fashion-mnist")


def accuracy_in_numpy(model):
    def read(name, header):
        return np.frombuffer(gzip.decompress((DATA / name).read_bytes()), np.uint8, offset=header)

    images = read("t10k-images-idx3-ubyte.gz", 16).reshape(-1, 784) / 255
    hidden_weights, hidden_biases, weights, biases = model
    logits = np.maximum(images @ hidden_weights + hidden_biases, 0) @ weights + biases
    return np.mean(logits.argmax(axis=1) == read("t10k-labels-idx1-ubyte.gz", 8))


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("rule", "attackers", "least", "most"),
    [
        ("fedavg", 0, 0.83, 1),
        ("fedavg", 2, 0, 0.2),
        ("median", 2, 0.83, 1),
        ("multi-krum", 2, 0.83, 1),
    ],
)
def test_ten_rounds_reach_the_accuracy_that_they_report(tmp_path, rule, attackers, least, most):
    run = fedagg("demo", f"--rule={rule}", f"--attackers={attackers}", "--out", tmp_path)
    assert run.returncode == 0, run.stderr
    folder = RunFolder(tmp_path)
    assert [len(record["accepted"]) for record in folder.rounds()] == [10] * 10
    reported = folder.rounds()[-1]["metrics"]["accuracy"]
    assert least <= reported <= most
    assert accuracy_in_numpy(folder.model()) == pytest.approx(reported, abs=5e-4)
    if rule == "multi-krum":
        assert not any("attacker" in name for r in folder.rounds() for name in r["kept"])


def test_clients_report_the_probes_properties_and_the_folder_has_a_default(tmp_path):
    assert fedagg("demo", "--rounds=1", cwd=tmp_path).returncode == 0
    (folder,) = (tmp_path / "runs").iterdir()
    properties = RunFolder(folder).fleet()["clients"]["client-3"]["properties"]
    assert properties.keys() >= {"name", "cpu_arch", "cpu_cores", "ram_bytes", "gpu_count"}


def test_a_client_that_fails_ends_the_demo(tmp_path):
    run = fedagg("demo", "--fit-config=batch_size=0", "--out", tmp_path)
    assert run.returncode == 1
    assert "it failed: batch_size must be a whole number" in run.stderr
    assert "round 1 failed 3 times" in run.stderr
