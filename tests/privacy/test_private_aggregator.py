"""Differential privacy in `fedagg.Aggregator` and `fedagg.simulate`."""

import pickle

import numpy as np
import pytest

import fedagg

QUIET = {"dp_clip": 5, "dp_noise": 1e-12}


def test_steps_are_clipped_unweighted_and_divided_by_a_fixed_number():
    aggregator = fedagg.Aggregator(**QUIET, min_clients=4)
    updates = np.array([[31.0, 41], [2, 1], [1, 1]])
    outcome = aggregator.aggregate(updates, reference=np.ones(2), weights=[1, 1000, 0])
    np.testing.assert_allclose(outcome.model, [1 + (3 + 1) / 4, 1 + 4 / 4], rtol=1e-6)
    assert (outcome.kept, outcome.scores) == (None, None)
    with pytest.raises(ValueError, match="needs a reference"):
        aggregator.aggregate(updates)


@pytest.mark.parametrize("rule", [{}, {"rule": "trimmed-mean", "byzantine": 1}])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_an_update_that_is_not_finite_counts_as_absent_and_is_charged_once(rule, value):
    aggregator = fedagg.Aggregator(**QUIET, **rule, min_clients=4)
    with pytest.warns(fedagg.AggregationWarning, match="left out"):
        outcome = aggregator.aggregate(np.array([[1.0], [1], [1], [value]]), reference="zero")
    np.testing.assert_allclose(outcome.model, [1 if rule else 0.75])
    twin = fedagg.Aggregator(**QUIET, **rule, min_clients=4)
    twin.aggregate(np.ones((3, 1)), reference="zero")
    assert aggregator.privacy == twin.privacy


def test_an_infinity_that_most_updates_share_does_not_reach_the_model():
    updates = np.array([[np.inf, 1], [np.inf, 1], [0, 1]])
    with pytest.warns(fedagg.AggregationWarning, match="left out"):
        outcome = fedagg.Aggregator(**QUIET, min_clients=3).aggregate(updates, reference="zero")
    assert np.isfinite(outcome.model).all()


def test_the_noise_has_its_size_and_an_optimiser_follows_it():
    halving = {"optimizer": "fedavgm", "optimizer_options": {"learning_rate": 0.5}}
    aggregator = fedagg.Aggregator(dp_clip=2, dp_noise=3, min_clients=6, **halving)
    zeros = np.zeros(500_000, np.float32)
    assert aggregator.aggregate([zeros], reference=zeros).model.std() == pytest.approx(
        0.5, rel=0.01
    )


@pytest.mark.parametrize(("divisor", "factor"), [("min_clients", 1), ("clients_per_round", 2)])
def test_the_budget_ends_the_rounds_and_a_pickle_keeps_what_is_spent(divisor, factor):
    aggregator = fedagg.Aggregator(dp_clip=1, dp_epsilon=8, rounds=100, **{divisor: 2})
    assert aggregator.privacy.noise_multiplier == pytest.approx(factor * 6.002291)
    assert aggregator.privacy.epsilon == 0
    for _ in range(100):
        aggregator = pickle.loads(pickle.dumps(aggregator))
        aggregator.aggregate(np.ones((2, 1)), reference="zero")
    assert 7.999 < aggregator.privacy.epsilon <= 8
    with pytest.raises(ValueError, match="budget is spent"):
        aggregator.aggregate(np.ones((2, 1)), reference="zero")


def test_a_divisor_far_below_the_number_of_updates_is_warned_of():
    with pytest.warns(fedagg.AggregationWarning, match="10 steps is divided by 2"):
        fedagg.Aggregator(**QUIET, min_clients=2).aggregate(np.ones((10, 1)), reference="zero")


def test_a_pickle_keeps_the_adaptive_clip():
    aggregator = fedagg.Aggregator(dp_clip="adaptive", dp_noise=0.1, min_clients=5)
    for _ in range(5):
        aggregator.aggregate(np.ones((5, 1)), reference="zero")
    assert aggregator.privacy.clip == pytest.approx(0.1 * np.exp(0.5), rel=0.15)
    assert pickle.loads(pickle.dumps(aggregator)).privacy == aggregator.privacy


@pytest.mark.parametrize(
    ("keywords", "reason"),
    [
        (QUIET, "give min_clients"),
        ({"min_clients": 2}, "only for dp_clip"),
        ({"dp_noise": 1, "min_clients": 2}, "needs dp_clip"),
        ({"dp_clip": 1, "dp_epsilon": 1, "min_clients": 2}, "dp_epsilon needs rounds or dp_noise"),
        ({"dp_clip": True, "dp_noise": 1, "min_clients": 2}, "dp_clip: 'True' is not a number"),
        (QUIET | {"min_clients": 3, "rule": "median"}, "one client may move its result"),
        (QUIET | {"min_clients": 3, "rule": lambda updates: 0}, "one client may move its result"),
    ],
)
def test_a_wrong_setting_is_refused_in_the_words_of_python(keywords, reason):
    with pytest.raises(ValueError, match=reason):
        fedagg.Aggregator(**keywords)


def test_a_flower_strategy_does_not_pretend_to_be_private():
    with pytest.raises(ValueError, match="cannot give differential privacy"):
        fedagg.flower.FedAgg(**QUIET, min_clients=2)


class Still:
    def fit(self, model, config):
        return model, 1, {}


def test_the_noise_of_a_simulation_does_not_follow_its_seed():
    keywords = {"rounds": 4, "seed": 1, "initial_model": [np.zeros(200_000)], "progress": False}
    first, second = (
        fedagg.simulate(lambda _: Still(), 10, dp_clip=1, dp_noise=5, **keywords) for _ in range(2)
    )
    assert first.model[0].std() == pytest.approx(np.sqrt(4) * 5 / 10, rel=0.012)
    assert abs(np.corrcoef(first.model[0], second.model[0])[0, 1]) < 0.015
    assert first.rounds[-1]["privacy"]["noise_multiplier"] == 5
