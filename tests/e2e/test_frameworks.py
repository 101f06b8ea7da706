"""Real frameworks on real data, and faulty clients, over both protocols."""

import os
import time
from pathlib import Path

import flwr
import numpy as np
import pytest
from harness import DEADLINE, PROCESSES, Constant, exit_codes, floats, running
from sites.common import SITES, Site, score_saved_model

pytestmark = pytest.mark.frameworks
both_protocols = pytest.mark.parametrize("protocol", ["flower", "native"])


@both_protocols
@pytest.mark.parametrize("framework", ["pytorch", "keras", "jax", "sklearn"])
def test_the_loss_falls_and_the_saved_model_is_the_one_reported(federation, framework, protocol):
    server = federation.serve("--rounds=3", "--quorum=2", f"--properties-timeout={DEADLINE}")
    join, named = getattr(federation, protocol), protocol == "native"
    sites = [join(server, Site(framework, index, named)) for index in range(SITES)]
    assert server.wait() == 0
    assert exit_codes(sites) == [0] * SITES
    first, second, last = server.rounds()
    assert first["loss"] > second["loss"] > last["loss"]
    assert last["metrics"]["accuracy"] > 0.65

    results = PROCESSES.SimpleQueue()
    scorer = federation.start(
        score_saved_model, framework, server.path / "model.safetensors", results
    )
    assert exit_codes([scorer]) == [0]
    names, loss, accuracy = results.get()
    assert loss == pytest.approx(last["loss"], rel=1e-5)
    # One of the 10,000 images may be so close to a tie that the size of the batch decides.
    assert accuracy == pytest.approx(last["metrics"]["accuracy"], abs=1.5e-4)
    assert list(server.named_tensors()) == (names if named else [*map(str, range(len(names)))])

    if framework == "pytorch":
        state = dict(zip(names, server.model(), strict=True))
        batches = state["2.num_batches_tracked"]  # Each round averages 40 and 80, weighted 1:2.
        assert (batches.shape, batches.dtype, batches) == ((), np.int64, 3 * 67)
        assert np.all(state["2.running_var"] < 0.9)


class Honest(Constant):
    def evaluate(self, parameters, config):
        return 0.25, 1, {}


class InvalidLoss(Constant):
    def evaluate(self, parameters, config):
        return float("nan"), 1000, {}


class WrongShape(Honest):
    def fit(self, parameters, config):
        return [np.full((3, 2), 99, np.float32)], 1, {}


class Raises(Honest):
    def fit(self, parameters, config):
        raise RuntimeError("out of memory")


class Silent(Honest):
    def fit(self, parameters, config):
        time.sleep(2 * DEADLINE)


@both_protocols
def test_each_failure_is_named_and_costs_only_its_client(federation, protocol):
    server = federation.serve(
        "--rounds=1", "--min-clients=5", "--quorum=2", "--round-timeout=5s", "--shutdown-timeout=1s"
    )
    values = {Honest: 1, InvalidLoss: 3, WrongShape: 99, Raises: 99, Silent: 99}
    for kind, value in values.items():
        client = kind(kind.__name__, [np.full((2, 3), value, np.float32)])
        getattr(federation, protocol)(server, client)
    assert server.wait() == 0
    (record,) = server.rounds()
    assert np.array_equal(server.model(), [np.full((2, 3), 2)])
    assert record["loss"] == 0.25
    reasons = {entry["client"]: entry["reason"] for entry in record["rejected"]}
    assert sorted(reasons) == ["Raises", "Silent", "WrongShape"]
    assert reasons["WrongShape"] == "tensor 0: expected float32 (2, 3), got float32 (3, 2)"
    assert reasons["Silent"] == "no answer within 5s"
    # Flower's client exits on an exception, and does not report the cause.
    assert {"native": "RuntimeError", "flower": "disconnected"}[protocol] in reasons["Raises"]
    unevaluated = {entry["client"]: entry["reason"] for entry in record["evaluate"]["rejected"]}
    assert unevaluated["InvalidLoss"] == "the loss is NaN"


def test_the_oldest_flower_shares_a_round_with_the_newest(federation):
    server = federation.serve("--rounds=1")
    python = Path(os.environ["FEDAGG_OLD_FLOWER"], "bin/python")
    with running(python, Path(__file__).parent / "sites/old_flower.py", server.address) as old:
        new = federation.flower(server, Constant("new", [floats(8, 0)], 3, flwr=flwr.__version__))
        assert (server.wait(), old.wait(DEADLINE), *exit_codes([new])) == (0, 0, 0)
    releases = {name: c["properties"]["flwr"] for name, c in server.fleet()["clients"].items()}
    assert releases == {"old": "1.0.0", "new": flwr.__version__}
    assert np.array_equal(server.model(), [[7, 1]])
    (record,) = server.rounds()
    assert (record["loss"], record["fit"]["clients"]["old"]["metrics"]) == (7, {"round": 1})
