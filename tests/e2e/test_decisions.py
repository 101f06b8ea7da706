"""What one client, or its absence, can and cannot decide, and how the server reports that."""

import json

import numpy as np
import pytest
from harness import Constant, fedagg, floats


class Offering(Constant):
    def get_parameters(self, config):
        return self.tensors

    def fit(self, parameters, config):
        return parameters, 1, {}


@pytest.mark.parametrize("odd", [np.full(50, 1e30, np.float32), np.ones(7, np.float32)])
def test_the_strongest_client_cannot_pick_an_implausible_first_model(federation, odd):
    honest = [Offering(f"site-{i}", [np.full(50, i / 10, np.float32)], cpu_cores=i) for i in (1, 2)]
    server = federation.run(
        [Offering("liar", [odd], vram_free_bytes=2**40), *honest], "--rule=median"
    )
    assert server.fleet()["initial_parameters_from"] == "site-2"
    np.testing.assert_array_equal(server.model(), [np.full(50, 0.2, np.float32)])


class Scripted(Constant):
    def __init__(self, name, losses, examples=1, **properties):
        super().__init__(name, [floats(1)], examples, **properties)
        self.losses = losses

    def evaluate(self, parameters, config):
        return float(self.losses[config["server_round"] - 1]), self.examples, {"accuracy": 0.5}


def test_a_resumed_run_compares_on_the_clients_that_both_evaluations_have(federation):
    losses = {"a": [1, 0.9, 0.8, 0.7], "b": [2, 1.9, 1.8, 1.7], "c": [9, np.nan, 8.8, 8.7]}
    clients = [Scripted(name, values) for name, values in losses.items()]
    first = federation.run(clients, "--rounds=2", "--patience=1")
    server = federation.run(clients, "--rounds=4", "--patience=1", out=first.path)
    assert [record["best"]["round"] for record in server.rounds()] == [1, 2, 3, 4]


def test_under_a_robust_rule_a_liar_does_not_end_the_run(federation):
    clients = [Scripted(f"site-{i}", [i, i - 0.1, i - 0.2, i - 0.3]) for i in range(1, 5)]
    clients.append(Scripted("liar", [1, -3e38, 3e38, 3e38], 2**53))
    server = federation.run(
        clients, "--rule=multi-krum", "--byzantine=1", "--rounds=4", "--patience=1"
    )
    assert server.rounds()[-1]["best"] == {
        "figure": "loss",
        "round": 4,
        "value": pytest.approx(2.7),
    }


def test_a_final_model_that_nobody_could_evaluate_is_not_reported_as_sound(federation):
    server = federation.run([Scripted(name, [1, np.nan]) for name in "ab"], "--rounds=2")
    for text in (
        server.output().splitlines()[-1],
        server.log().splitlines()[-1],
        fedagg("status", server.path).stdout,
    ):
        assert "every evaluation" in text
        assert "the loss is NaN" in text


def test_a_client_with_nearly_all_the_weight_is_shown(federation):
    clients = [Scripted("a", [1, 1], 1), Scripted("b", [1, 1], 1), Scripted("big", [1, 1], 198)]
    server = federation.run(clients, "--rounds=2")
    shares = {name: fit["share"] for name, fit in server.rounds()[0]["fit"]["clients"].items()}
    assert shares == {"a": 0.005, "b": 0.005, "big": 0.99}
    assert server.log().count("big claims 99% of the weight") == 1
    assert "big had 99% of the weight in round 2" in fedagg("status", server.path).stdout
    capped = federation.run(clients, "--rule-option=max_weight=2")
    assert capped.rounds()[0]["fit"]["clients"]["big"]["share"] == 0.5


def test_after_the_run_the_status_names_the_method_the_classes_and_who_was_left_out(federation):
    clients = [
        Scripted(name, [1], ram_bytes=size << 30)
        for name, size in [("a", 16), ("b", 8), ("small", 2)]
    ]
    flags = ["--require=ram_bytes >= 4GiB", "--class=large=ram_bytes > 8GiB", "--pre=clip"]
    server = federation.run(clients, *flags, "--optimizer=fedadam")
    why = "does not meet --require: ram_bytes >= 4GiB is false (ram_bytes is 2147483648 or 2 GiB)"
    status = json.loads(fedagg("status", server.path, "--json").stdout)
    assert (status["clients"]["a"]["class"], status["clients"]["small"]["left_out"]) == (
        "large",
        why,
    )
    table = fedagg("status", server.path).stdout
    assert "clip with max_norm=2, then fedavg, then fedadam with learning_rate=0.1" in table
    rows = {line.split()[0]: line for line in table.splitlines() if line}
    assert " large " in rows["a"]
    assert rows["small"].endswith(why)
