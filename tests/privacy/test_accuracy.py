"""What privacy costs on Fashion-MNIST. Run with -s to see the figures."""

import subprocess
from contextlib import ExitStack

import numpy as np
import pytest
from harness import FEDAGG, ROOT, running
from threadpoolctl import threadpool_limits

import fedagg


@pytest.fixture
def perceptron(monkeypatch):
    for folder in ("bench/models", "examples"):
        monkeypatch.syspath_prepend(ROOT / folder)
    import perceptron

    monkeypatch.setattr(perceptron, "HIDDEN", 64)
    with threadpool_limits(1):
        yield perceptron


def test_a_private_run_is_within_a_point_of_its_twin(perceptron):
    images, labels = perceptron.load()[0]

    class Client:
        def __init__(self, index):
            self.rows = np.arange(60) + 60 * index

        def fit(self, model, config):
            for batch in np.random.permutation(self.rows).reshape(3, 20):
                perceptron.step(model, images[batch], labels[batch], 0.1)
            return model, 60, {}

    def run(seed, **keywords):
        """Returns the last record, and the mean accuracy of the last five models in percent."""
        rounds = fedagg.simulate(
            Client,
            1000,
            rounds=100,
            clients_per_round=100,
            seed=seed,
            initial_model=perceptron.untrained(seed),
            evaluate=lambda at, model: {"accuracy": perceptron.accuracy(model)} if at > 95 else {},
            evaluate_every=0,
            progress=False,
            **keywords,
        ).rounds
        return rounds[-1], 100 * np.mean([r["server"]["metrics"]["accuracy"] for r in rounds[-5:]])

    plain = [run(seed)[1] for seed in range(3)]
    private = [run(seed, dp_clip=0.3, dp_noise=1, dp_sample_rate=0.1) for seed in range(3)]
    accuracies = [accuracy for _, accuracy in private]
    print(f"without privacy {np.round(plain, 2)}, and with it {np.round(accuracies, 2)}")
    assert private[0][0]["privacy"]["epsilon"] == pytest.approx(7.903850, rel=0.01)
    assert np.mean(accuracies) > np.mean(plain) - 1 > 78


def accuracy_under_attack(federation, rule):
    flags = ["--secure-bucket=3", f"--rule={rule}", "--min-clients=30", "--rounds=10"]
    server = federation.serve(*flags, "--evaluate-every=10")
    with ExitStack() as stack:
        for i in range(30):
            command = [FEDAGG, "client", f"--server={server.address}", f"--name=n{i}"]
            command += [f"--shard={i}/30", "--backend=cpu", f"--attacker={i < 2}"]
            stack.enter_context(running(*command, stderr=subprocess.DEVNULL))
        assert server.wait() == 0
    assert [len(record["accepted"]) for record in server.rounds()] == [30] * 10
    return 100 * server.rounds()[-1]["metrics"]["accuracy"]


def test_buckets_keep_a_robust_rule_against_two_attackers(federation):
    robust, plain = (accuracy_under_attack(federation, rule) for rule in ("median", "fedavg"))
    print(f"in buckets, median reaches {robust:.2f} and fedavg {plain:.2f}")
    assert robust > max(80, plain)
