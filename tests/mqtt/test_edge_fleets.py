"""Compression, frozen tensors and asynchronous rounds, on every transport."""

import os
import time

import numpy as np
import pytest
from harness import ROOT, Constant, exit_codes, wait_for
from services import Gateway

SIZE = 700_001  # The whole model has three chunks in a store.


class Walker(Constant):
    """Adds `step` times a fixed pattern to its weights. Its fit of a round may wait for a file."""

    def __init__(self, name, step, waits=(), **properties):
        super().__init__(name, [], **properties)
        self.step, self.waits = step, dict(waits)

    def get_parameters(self, config):
        return [np.zeros(SIZE, np.float32), np.full(SIZE, 5, np.float32), np.zeros(2, np.float32)]

    def fit(self, parameters, config):
        if path := self.waits.get(config["server_round"]):
            wait_for(lambda: os.path.exists(path))
        weights, base, bias = parameters
        seen = {"base": float(base[-1]), "bias": float(bias[0])}
        return [weights + self.step * pattern(), base + 1, bias + self.step], 1, seen


def pattern():
    return np.sin(np.arange(SIZE, dtype=np.float32))


def codecs(record):
    return {name: fit.get("codec") for name, fit in record["fit"]["clients"].items()}


def test_classes_differ_in_codec_and_frozen_tensors_stay(transport):
    flags = ["--rounds=3", "--compress=int8", "--frozen=1", "--class=small=cpu_cores < 2"]
    clients = [Walker("a", 1, cpu_cores=1), Walker("b", 3, cpu_cores=8)]
    server = transport.run(clients, *flags, "--class-compress=small=int4")
    weights, base, bias = server.model()
    assert np.sqrt(np.mean((weights - 6 * pattern()) ** 2)) < 0.1
    assert (set(base), bias.tolist()) == ({5}, [6, 6])
    expected = [None, None] if transport.kind == "flower" else ["int4", "int8"]
    assert [list(codecs(record).values()) for record in server.rounds()] == [expected] * 3
    assert server.rounds()[-1]["fit"]["metrics"] == {"base": 5, "bias": 4}


def test_three_transports_share_a_round(brokered, federation):
    server = brokered.serve("--rounds=2", "--min-clients=3", "--compress=int8", "--rule=median")
    processes = [
        brokered.flower(server, Walker("flower", 1)),
        brokered.native(server, Walker("mqtt", 2), name="mqtt"),
        federation.native(server, Walker("grpc", 9), name="grpc"),
    ]
    assert (server.wait(), exit_codes(processes)) == (0, [0, 0, 0])
    assert codecs(server.rounds()[-1]) == {"flower": None, "grpc": "int8", "mqtt": "int8"}
    np.testing.assert_allclose(server.model()[0], 4 * pattern(), atol=0.03)
    assert server.log().count("cannot compress") == 1


def test_a_client_that_missed_rounds_fetches_their_steps_from_the_store(brokered):
    gateway = brokered.enter_context(Gateway(brokered.store))
    flags = ["--rounds=12", "--min-clients=3", "--clients-per-round=1", "--seed=1"]
    server = brokered.serve(*flags, "--compress=int4", "--evaluate-every=0", f"--s3={gateway.url}")
    swarm = brokered.swarm(server, clients=3, size=SIZE)
    assert {final for _, final in swarm.results().values()} == {server.model()[0][0]}
    assert server.wait() == 0
    last, steps, wholes = {}, 0, 3  # Each client also fetches the final model.
    for record in server.rounds():
        (name,) = record["accepted"]
        missed = record["round"] - last.get(name, -99)
        steps, wholes = (steps + missed, wholes) if missed <= 7 else (steps, wholes + 1)
        last[name] = record["round"]
    assert steps > 12
    assert (gateway.count("GET", "/patch-"), gateway.count("GET", "/model-")) == (steps, wholes)
    assert gateway.count("PUT", "/patch-") <= 11
    assert "did not give" not in swarm.log()


@pytest.mark.parametrize("codec", ["none", "bf16"])
def test_a_slow_client_counts_without_holding_up_the_rest(transport, tmp_path, codec):
    """Rounds 1 to 3 take steps of 1. Round 4 has a step of 1, and one of 8 that counts half."""
    flags = ["--rounds=4", "--min-clients=3", "--concurrency=3", "--clients-per-round=2"]
    server = transport.serve(*flags, f"--compress={codec}")
    clients = [
        Walker("a", 1, {4: tmp_path / "ended"}),
        Walker("b", 1),
        Walker("slow", 8, {1: tmp_path / "three"}),
    ]
    processes = [transport.join(server, client) for client in clients]
    wait_for(lambda: "round 3/4" in server.output())
    (tmp_path / "three").touch()
    wait_for(lambda: "round 4/4" in server.output())
    (tmp_path / "ended").touch()
    assert (server.wait(), exit_codes(processes)) == (0, [0, 0, 0])
    assert server.rounds()[-1]["staleness"] == {"b": 0, "slow": 3}
    assert server.model()[2].tolist() == [5.5, 5.5]
    np.testing.assert_allclose(server.model()[0], 5.5 * pattern(), atol=0.02)


class Board(Constant):
    def fit(self, parameters, config):
        time.sleep(0.05)
        return self.tensors, 1, dict(config)


def test_the_edge_guides_mixed_fleet(federation, tmp_path):
    settings = (ROOT / "docs/edge.md").read_text().split("```yaml\n")[1].split("```")[0]
    # The run stays on loopback, so it leaves out the address and the certificates.
    (tmp_path / "fleet.yaml").write_text(settings[settings.index("rounds:") :])
    server = federation.serve(f"--config={tmp_path / 'fleet.yaml'}", "--rounds=20")
    for family, count in {"pc": 2, "jetson": 4, "raspberry-pi": 6}.items():
        for index in range(count):
            board = Board(f"{family}.{index}", [pattern()[:1000]], board_family=family)
            federation.native(server, board)
    assert server.wait() == 0
    assert {len(record["staleness"]) for record in server.rounds()} == {6}
    seen = {
        (name.split(".")[0], fit["metrics"]["batch_size"], fit["codec"])
        for record in server.rounds()
        for name, fit in record["fit"]["clients"].items()
    }
    assert seen == {("pc", 64, "int8"), ("jetson", 32, "int8"), ("raspberry-pi", 8, "int4")}
