"""Pre-aggregators, optimisers and buffers in the server, with Flower's clients."""

import json

import numpy as np
import pytest
from harness import Constant, floats
from safetensors.numpy import save_file


def test_the_records_show_an_attacker_under_a_rule_that_keeps_no_whole_update(
    federation, start_from_zeros
):
    clients = [
        Constant(name, [floats(value)]) for name, value in zip("abc", (1, 2, 1002), strict=True)
    ]
    server = federation.run(clients, "--rule=median", *start_from_zeros())
    (record,) = server.rounds()
    assert (record["kept"], record["scores"]) == (None, {"a": 1, "b": 0, "c": 1e6})


def test_a_chain_from_a_config_file(federation, start_from_zeros, tmp_path):
    (tmp_path / "run.yaml").write_text(
        "rule: monna\nbyzantine: 1\npre: [clip, nnm]\nrule_option: {max_norm: 4, trusted: b}\n"
    )
    clients = [
        Constant(name, [floats(value)]) for name, value in zip("abc", (1, 2, -1e30), strict=True)
    ]
    server = federation.run(clients, f"--config={tmp_path / 'run.yaml'}", *start_from_zeros())
    assert server.model()[0] == 1.5
    assert server.rounds()[0]["kept"] == ["a", "b"]
    assert "clip with max_norm=4, then nnm with f=1, then monna with f=1, trusted=b" in server.log()


@pytest.mark.parametrize("named", [True, False])
def test_buffers_bypass_the_optimizer(federation, tmp_path, named):
    names = ["weight", "bn.running_var"] if named else ["0", "1"]
    start = tmp_path / "start.safetensors"
    save_file({name: floats(0.01) for name in names}, start, {"fedagg.order": json.dumps(names)})
    clients = [Constant(name, [floats(0.005), floats(0.005)]) for name in "ab"]
    server = federation.run(
        clients,
        "--rounds=1",
        "--evaluate-every=0",
        f"--initial-model={start}",
        "--optimizer=fedadam",
        "--optimizer-option=learning_rate=0.2",
        *([] if named else ["--buffers=1"]),
    )
    weight, variance = server.model()
    assert variance == np.float32(0.005)
    assert weight[0] == pytest.approx(0.01 - 0.2 * 5e-4 / (np.sqrt(0.99e-6 + 0.25e-6) + 1e-3))
    assert "BatchNorm" not in server.log()


def test_a_buffer_that_the_clients_model_lacks_ends_the_run(federation):
    server = federation.run([Constant(name, [floats(1)]) for name in "ab"], "--buffers=7", status=1)
    assert "the buffer '7' matches none of the model's 1 tensor" in server.log()
