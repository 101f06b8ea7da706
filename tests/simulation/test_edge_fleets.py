"""Compression and asynchronous rounds in simulate and serve."""

import numpy as np
import pytest
import toy
from toy import model_bytes, succeeded

import fedagg

FLEET = [fedagg.Device(seconds=seconds) for seconds in (10, 11, 13, 17, 95)]
ASYNCHRONOUS = {"clients": 5, "fleet": FLEET, "concurrency": 5, "clients_per_round": 3}


class Quadratic:
    """Moves halfway to its own optimum. It also has BatchNorm's variance, which shrinks fast."""

    def __init__(self, index):
        self.index = index
        self.optimum = np.random.default_rng(index).normal(size=1000).astype(np.float32)

    def get_parameters(self, config):
        return {"weight": np.zeros(1000, np.float32), "bn.running_var": np.ones(500, np.float32)}

    def fit(self, model, config):
        assert model[1].min() > 0
        return [(model[0] + self.optimum) / 2, model[1] / 100], self.index + 1, {}


@pytest.mark.parametrize(("codec", "error"), [("bf16", 0.002), ("int8", 0.008), ("int4", 0.15)])
def test_a_simulation_compresses_exactly_as_clients_on_a_network_do(codec, error):
    keywords = {"rounds": 6, "compress": codec, "deterministic": True, "optimizer": "fedavgm"}
    served = toy.serve(Quadratic, **keywords)
    assert model_bytes(toy.simulate(Quadratic, **keywords)) == model_bytes(served)
    exact = toy.simulate(Quadratic, **keywords | {"compress": "none"}).model
    assert 0 < np.abs(served.model["weight"] - exact["weight"]).mean() < error
    assert served.model["bn.running_var"].tolist() == exact["bn.running_var"].tolist()


def test_a_compressed_run_with_frozen_tensors_resumes_with_the_same_bytes():
    keywords = {"compress": "int4", "frozen": ["bn.*"], "optimizer": "fedadam"}
    toy.simulate(Quadratic, rounds=2, out="run", **keywords)
    resumed = toy.simulate(Quadratic, rounds=5, out="run", **keywords)
    assert model_bytes(resumed) == model_bytes(toy.simulate(Quadratic, rounds=5, **keywords))
    with pytest.raises(ValueError, match="cannot be resumed with no `frozen`"):
        toy.simulate(Quadratic, rounds=6, out="run", **keywords | {"frozen": None})


def test_when_every_client_is_in_every_buffer_it_is_fedavg(run):
    together = run(Quadratic, rounds=4, concurrency=3, clients_per_round=3)
    np.testing.assert_allclose(
        together.model["weight"], run(Quadratic, rounds=4).model["weight"], atol=1e-6
    )


def replay(records, rule):
    """The manual's definition, with the clients and the staleness of these records."""
    models, known = [np.zeros(1000)], set()
    for record in records:
        names, staleness = zip(*record["staleness"].items(), strict=True)
        starts = [models[-1 - age] for age in staleness]
        steps = np.array([Quadratic(int(name)).optimum for name in names]) / 2 - np.divide(
            starts, 2
        )
        discounts, examples = 1 / np.sqrt(1 + np.array(staleness)), np.array(names, int) + 1
        if rule == "median":
            models.append(models[-1] + discounts.mean() * np.median(steps, axis=0))
        else:
            known |= set(examples)
            divisor = max(examples.sum(), len(names) * np.mean(list(known)))
            models.append(models[-1] + (discounts * examples) @ steps / divisor)
    return models[-1]


@pytest.mark.parametrize("budget", [None, "16MiB"])
@pytest.mark.parametrize("rule", ["fedavg", "median"])
def test_the_model_is_that_of_the_definition(rule, budget):
    run = toy.simulate(Quadratic, rounds=15, rule=rule, memory_budget=budget, **ASYNCHRONOUS)
    assert max(record["staleness"].get("4", 0) for record in run.rounds) >= 5
    np.testing.assert_allclose(run.model["weight"], replay(run.rounds, rule), atol=1e-5)
    assert run.model["bn.running_var"].min() > 0


def test_the_same_seed_gives_the_same_run_and_it_resumes():
    keywords = ASYNCHRONOUS | {"concurrency": 3, "make_client": toy.Remembering}
    first = toy.simulate(rounds=8, out="run", **keywords)
    assert model_bytes(toy.simulate(rounds=8, **keywords)) == model_bytes(first)
    assert len(succeeded(toy.simulate(rounds=12, out="run", **keywords))) == 12


def test_a_run_resumes_after_any_round_even_if_no_fit_began_in_it():
    """All twelve clients answer at once, so the updates of later rounds are already waiting."""
    for rounds in range(1, 6):
        keywords = {"clients": 12, "concurrency": 12, "clients_per_round": 2, "rounds": rounds}
        keywords |= {"evaluate_every": 0}
        toy.simulate(toy.Remembering, out=f"run-{rounds}", **keywords)
        run = toy.simulate(toy.Remembering, out=f"run-{rounds}", **keywords | {"rounds": 7})
        assert len(succeeded(run)) == 7


def test_fast_attackers_get_one_place_each():
    fleet = [fedagg.Device(seconds=20)] * 18 + [fedagg.Device(seconds=1)] * 2
    keywords = {"fleet": fleet, "concurrency": 20, "clients_per_round": 7, "rounds": 20}
    keywords |= {"attack": fedagg.attacks.Gaussian(1e6), "attackers": 2, "byzantine": 2}
    run = toy.simulate(Quadratic, 20, rule="trimmed-mean", **keywords)
    assert {len(record["accepted"]) for record in run.rounds} == {7}
    assert np.abs(run.model["weight"]).max() < 3


class WithoutParameters(toy.Adder):
    def get_parameters(self, config):
        return []

    def fit(self, model, config):
        return [model[0] + 1 if model else np.zeros(300, np.float32)], 1, {}


def test_round_one_may_settle_the_layout():
    run = toy.simulate(WithoutParameters, rounds=12, compress="int8", **ASYNCHRONOUS)
    reasons = {entry["reason"] for record in run.rounds for entry in record["rejected"]}
    assert reasons == {"it started before round 1 had settled the layout"}
    assert 5 < run.model[0][0] <= 11


class Pulling(toy.Adder):
    """The first four clients are small and pull towards 0. The others pull towards 1."""

    def fit(self, model, config):
        is_large = self.index >= 4
        return [(model[0] + is_large) / 2], 10_000 if is_large else 10, {}


def test_small_fast_sites_do_not_outweigh_large_slow_sites():
    fleet = [fedagg.Device(seconds=10)] * 4 + [fedagg.Device(seconds=95)] * 2
    keywords = {"fleet": fleet, "concurrency": 6, "clients_per_round": 4, "rounds": 300}
    assert toy.simulate(Pulling, 6, **keywords).model[0][0] > 0.9


def test_slow_evaluations_do_not_hold_up_the_rounds():
    fleet = [fedagg.Device(seconds=s, evaluate_seconds=0.3 * s) for s in [10] * 10 + [200] * 3]
    keywords = {"fleet": fleet, "concurrency": 13, "clients_per_round": 10, "rounds": 60}
    run = toy.simulate(clients=13, **keywords)
    # The fast clients alone would take 10 s for each fit, and 3 s for each evaluation.
    assert sum(record["seconds"]["total"] for record in run.rounds) == 60 * 13
    assert {"10", "11", "12"} <= {name for record in run.rounds for name in record["accepted"]}


class WithBackbone:
    def __init__(self, index):
        pass

    def get_parameters(self, config):
        return dict.fromkeys(["base.weight", "base.running_mean", "head"], np.zeros(2))

    def fit(self, model, config):
        return [array + 1 for array in model], 1, {}


def test_freezing_a_backbone_spares_its_statistics_and_a_lost_change_is_reported(run, caplog):
    model = run(WithBackbone, frozen=["base.*"]).model
    assert [array[0] for array in model.values()] == [0, 3, 3]
    assert "changed tensor 0 (base.weight), but that tensor is frozen" in caplog.text
