"""Each attack against its definition, and what attackers send in a simulation."""

from statistics import NormalDist

import ml_dtypes
import numpy as np
import pytest
from toy import Adder, Learner, simulate

from fedagg import attacks

STEPS = np.random.default_rng(0).normal(1, np.linspace(0.1, 2, 30), (20, 30)).astype(np.float32)
MEAN, DEVIATION = STEPS.mean(axis=0), STEPS.std(axis=0)


def honest(steps=STEPS, attackers=5, round=1, names=None):
    names = names or [str(i) for i in range(len(steps))]
    return attacks.HonestSteps(steps, names, attackers, round, np.random.default_rng(0))


def squared_distances(vector):
    return ((STEPS.astype(float) - vector) ** 2).sum(axis=1)


def test_the_attacks_on_the_mean():
    assert attacks.SignFlip()(honest()) == pytest.approx(-5 * MEAN)
    assert attacks.Ipm(2)(honest()) == pytest.approx(-2 * MEAN)
    assert attacks.Alie(1.5)(honest()) == pytest.approx(MEAN - 1.5 * DEVIATION)
    z = NormalDist().inv_cdf(17 / 25)  # Five attackers need eight honest clients for a majority.
    assert attacks.Alie()(honest()) == pytest.approx(MEAN - z * DEVIATION)


def test_each_attacker_has_its_own_noise():
    noise = attacks.Gaussian(3)(honest(np.ones((2, 10_000))))
    assert noise.std(axis=1) == pytest.approx([3] * 5, rel=0.05)
    assert np.corrcoef(noise) == pytest.approx(np.eye(5), abs=0.05)


@pytest.mark.parametrize(("attack", "measure"), [(attacks.MinMax(), max), (attacks.MinSum(), sum)])
def test_min_max_and_min_sum_go_exactly_as_far_as_an_honest_step(attack, measure):
    sent = attack(honest())
    lengths = (MEAN - sent) / DEVIATION
    assert lengths == pytest.approx([lengths[0]] * 30, rel=1e-4)
    assert lengths[0] > 0
    limit = max(measure(squared_distances(step)) for step in STEPS)
    assert measure(squared_distances(sent)) == pytest.approx(limit)


def test_mimic_keeps_copying_the_client_that_stood_out_first():
    steps = STEPS.copy()
    steps[7, 0] += 100
    mimic = attacks.Mimic()
    assert mimic(honest(steps)).tolist() == steps[7].tolist()
    steps = STEPS.copy()
    steps[3, 0] += 100
    assert mimic(honest(steps, round=2)).tolist() == steps[7].tolist()
    assert mimic(honest(steps[:7], round=3)).tolist() == steps[3].tolist()


@pytest.mark.parametrize("name", attacks.BY_NAME)
def test_every_attack_takes_a_single_honest_step(name):
    assert np.isfinite(attacks.BY_NAME[name]()(honest(STEPS[:1]))).all()


@pytest.mark.parametrize("name", attacks.BY_NAME)
def test_a_robust_rule_learns_under_every_attack(name):
    run = simulate(
        Learner, 15, rounds=40, attack=name, attackers=3, rule="median", pre="nnm", byzantine=3
    )
    assert len(run.rounds[-1]["accepted"]) == 15
    assert run.rounds[-1]["loss"] < run.rounds[0]["loss"] / 100


def test_an_attack_sees_the_honest_steps_of_its_round():
    seen = []

    def attack(honest):
        seen.append((honest.round, list(honest.names), honest.attackers, honest.steps.tolist()))
        return [[-10, 0, 0], [0, -20, 0]]

    run = simulate(Adder, 4, rounds=2, attack=attack, attackers=[0, 2])
    assert seen == [(round, ["1", "3"], 2, [[2, 2, 2], [4, 4, 4]]) for round in (1, 2)]
    assert run.model[0].tolist() == [-2, -7, 3]


def test_only_trained_tensors_are_attacked():
    class Mixed:
        def get_parameters(self, config):
            return {
                "w": np.zeros(2, ml_dtypes.bfloat16),
                "bn.running_var": np.ones(2, np.float32),
                "mask": np.array([0, -np.inf], np.float32),
                "count": np.zeros((), np.int64),
            }

        def fit(self, model, config):
            return {name: model[name] + 1 for name in reversed(model)}, 1, {}

    run = simulate(lambda i: Mixed(), 2, rounds=1, named=True, attack="sign-flip", attackers=1)
    values = {name: array.tolist() for name, array in run.model.items()}
    assert values == {"w": [-2, -2], "bn.running_var": [2, 2], "mask": [1, -np.inf], "count": 1}


def test_attackers_without_an_honest_client_use_their_own_steps():
    assert simulate(rounds=1, attack="sign-flip", attackers=3).model[0].tolist() == [-10] * 3


def test_a_result_of_the_wrong_shape_is_an_error():
    with pytest.raises(ValueError, match=r"must return shape \(3,\) or \(1, 3\), not \(2, 3\)"):
        simulate(attack=lambda honest: honest.steps, attackers=1)
