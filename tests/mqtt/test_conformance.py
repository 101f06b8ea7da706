"""Tests that every transport must pass. They use the same Python clients for each transport."""

import json
import math
import os

import numpy as np
import pytest
from harness import Constant, exit_codes, floats, wait_for


def tensors(value):
    kinds = [np.int8, np.float64, np.float16, np.int64, np.float32]
    shapes = [(3,), (2, 2), (0, 4), (), (700_001,)]
    return [np.full(shape, value, kind) for kind, shape in zip(kinds, shapes, strict=True)]


def test_the_weighted_mean_of_every_kind_of_tensor(transport):
    server = transport.run([Constant("a", tensors(2), 3), Constant("b", tensors(6), 1)])
    for got, wanted in zip(server.model(), tensors(3), strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


class Masked(Constant):
    def get_parameters(self, config):
        return [np.zeros(700_001, np.float32), floats(0, -np.inf), np.array([1])]


def test_floats_are_converted_masks_are_carried_and_placeholders_are_replaced(transport):
    def answer(value):
        return [
            np.full(700_001, value, np.float64),
            np.array([value, -np.inf], np.float16),
            floats(value),
        ]

    server = transport.run([Masked("a", answer(1)), Masked("b", answer(2))], "--rounds=2")
    expected = [np.full(700_001, 1.5, np.float32), floats(1.5, -np.inf), floats(1.5)]
    for got, wanted in zip(server.model(), expected, strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


class Empty(Constant):
    def get_parameters(self, config):
        return []

    def fit(self, parameters, config):
        return [p + 1 for p in parameters] or self.tensors, 1, {}


def test_a_run_starts_without_initial_parameters(transport):
    server = transport.run(
        [Empty("a", [np.array([1j])]), Empty("b", [np.array([3j])])], "--rounds=2"
    )
    assert server.model()[0].tolist() == [[1, 2]]


class Unchanging(Constant):
    def get_parameters(self, config):
        return self.tensors

    def fit(self, parameters, config):
        return parameters, 1, {}


def test_the_strongest_gives_the_first_model_and_hardware_decides_who_trains(transport):
    sizes = {"small": 1, "large": 9, "middle": 5}
    clients = [
        Unchanging(name, [floats(size)], vram_free_bytes=size << 30) for name, size in sizes.items()
    ]
    server = transport.run(clients, "--require=vram_free_bytes >= 4GiB")
    assert server.fleet()["initial_parameters_from"] == "large"
    assert server.model() == [9]
    assert server.rounds()[0]["selected"] == ["large", "middle"]


EXACT = {
    "low": -(2**63),
    "odd": 2**53 + 1,
    "third": 1 / 3,
    "tiny": 5e-324,
    "yes": True,
    "text": 'é"\n',
}


class Echo(Constant):
    def fit(self, parameters, config):
        return (
            parameters,
            2**53,
            dict(config) | EXACT | {"nan": math.nan, "low_f": -math.inf, "raw": b"\xff"},
        )

    def evaluate(self, parameters, config):
        return 0.125, 2, {"round": config["server_round"]}


def test_configuration_and_metrics_arrive_exact(transport):
    flags = [f"--fit-config={pair}" for pair in ("id=9223372036854775807", "rate=1.0", 'word="3"')]
    (record,) = transport.run([Echo("a", [floats(1)])], *flags).rounds()
    fit = record["fit"]["clients"]["a"]
    wanted = EXACT | {"id": 2**63 - 1, "rate": 1.0, "word": "3", "server_round": 1}
    wanted |= {"nan": "NaN", "low_f": "-Infinity", "raw": {"hex": "ff"}}
    assert json.dumps(fit["metrics"], sort_keys=True) == json.dumps(wanted, sort_keys=True)
    assert (fit["num_examples"], record["loss"], record["metrics"]) == (2**53, 0.125, {"round": 1})


def test_bad_updates_are_refused_and_the_round_goes_on(transport):
    clients = [
        Constant("good", [floats(1, 2)], vram_free_bytes=1),
        Constant("nan", [floats(1, math.nan)]),
    ]
    server = transport.run([*clients, Constant("shape", [floats(1)])], "--quorum=1")
    reasons = {entry["client"]: entry["reason"] for entry in server.rounds()[0]["rejected"]}
    assert "nan" in reasons["nan"].lower()
    assert "(2,)" in reasons["shape"]
    assert server.model()[0].tolist() == [1, 2]


class Held(Constant):
    """Each fit waits for the file `hold_until`. First it creates that path plus ".reached"."""

    def fit(self, parameters, config):
        open(self.properties["hold_until"] + ".reached", "w").close()
        wait_for(lambda: os.path.exists(self.properties["hold_until"]))
        return super().fit(parameters, config)


def test_a_late_answer_is_not_used(transport, tmp_path):
    server = transport.serve("--rounds=1", "--quorum=1", "--round-timeout=3s", "--evaluate-every=0")
    clients = [
        Constant("a", [floats(1)]),
        Held("b", [floats(9)], hold_until=str(tmp_path / "hold_until")),
    ]
    processes = [transport.join(server, client) for client in clients]
    wait_for((server.path / "rounds.jsonl").exists)
    (tmp_path / "hold_until").touch()
    assert (server.wait(), exit_codes(processes), server.model()) == (0, [0, 0], [1])


def test_a_client_that_dies_in_a_round_and_is_started_again_takes_part_in_it(transport, tmp_path):
    server = transport.serve("--rounds=1", "--quorum=2")
    steady = transport.join(server, Held("a", [floats(1)], hold_until=str(tmp_path / "a")))
    doomed = transport.join(server, Held("b", [floats(9)], hold_until=str(tmp_path / "b")))
    wait_for((tmp_path / "b.reached").exists)
    doomed.kill()
    again = transport.join(server, Constant("b", [floats(3)]))
    server.wait_for_log("b rejoined")
    (tmp_path / "a").touch()
    assert (server.wait(), exit_codes([steady, again]), server.model()) == (0, [0, 0], [2])


def test_the_older_of_two_with_one_name_leaves(transport):
    server = transport.serve()
    older = transport.join(server, Constant("a", [floats(1)]))
    server.wait_for_log("a joined")
    transport.join(server, Constant("a", [floats(1)]))
    assert exit_codes([older]) == [1]


def test_commands_reach_every_client(transport):
    server = transport.serve("--wait-for-commands")
    processes = [transport.join(server, Echo(name, [floats(1)])) for name in "ab"]
    server.ctl("train", "--rounds=2")
    assert "round 2 to 2 clients" in server.ctl("sync")
    assert "evaluations 2/2" in server.ctl("eval")
    server.ctl("stop")
    assert (server.wait(), exit_codes(processes)) == (0, [0, 0])


class NumPyScalars(Constant):
    def fit(self, parameters, config):
        metrics = {"id": np.uint64(2**64 - 1), "count": np.int64(2**62 + 1), "flag": np.True_}
        metrics |= {"rate": np.float32(0.1), "nan": np.float32("nan"), "zero": np.float64(-0.0)}
        return parameters, np.int64(7), metrics


@pytest.mark.parametrize("transport", ["mqtt"], indirect=True)
def test_numpy_scalars_cross_a_broker_exact_and_as_strict_json(brokered, transport):
    wire = brokered.listen()
    server = transport.run([NumPyScalars("a", [floats(1)])])
    metrics = server.rounds()[0]["fit"]["clients"]["a"]["metrics"]
    assert math.copysign(1, metrics.pop("zero")) == -1
    rate = float(np.float32(0.1))
    assert metrics == {
        "id": 2**64 - 1,
        "count": 2**62 + 1,
        "flag": True,
        "rate": rate,
        "nan": "NaN",
    }
    wire.catch_up()
    answers = [up["message"]["answer"] for _, up in wire.heard if "answer" in up.get("message", {})]
    (sent,) = (answer["values"] for answer in answers if answer.get("examples") == "7")
    assert (sent["id"], sent["nan"]) == ({"large_integer": str(2**64 - 1)}, {"number": "NaN"})
