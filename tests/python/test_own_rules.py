"""Rules that are Python functions, and pickling an Aggregator."""

import copy
import pickle

import ml_dtypes
import numpy as np
import pytest
import torch

import fedagg


def multi_krum(updates):
    n, f = len(updates), updates.byzantine
    scores = np.sort(updates.distances(), axis=1)[:, 1 : n - f - 1].sum(axis=1)
    return updates.weighted_mean(scores <= np.sort(scores)[n - f - 1])


def numpy_median(updates):
    return np.median(updates.array(), axis=0)


def models(rng, count=9, dtype=np.float32):
    return [
        {
            "w": rng.normal(size=(40, 7)).astype(dtype),
            "count": np.array(i),
            "b": rng.normal(size=5).astype(np.float32),
        }
        for i in range(count)
    ]


def assert_same(first, second):
    assert list(first) == list(second)
    for name in first:
        assert first[name].dtype == second[name].dtype
        assert first[name].tobytes() == second[name].tobytes()


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
@pytest.mark.parametrize("pre", [[], ["nnm"]])
@pytest.mark.parametrize(
    ("own", "built_in"),
    [
        (multi_krum, "multi-krum"),
        (numpy_median, "median"),
        (lambda updates: updates.trimmed_mean(updates.byzantine), "trimmed-mean"),
    ],
)
def test_a_function_gives_what_the_built_in_rule_gives(rng, dtype, pre, own, built_in):
    updates = models(rng, dtype=dtype)
    results = [fedagg.aggregate(updates, rule=r, byzantine=2, pre=pre) for r in (own, built_in)]
    if not pre:
        assert_same(*results)
    for name, array in results[1].items():
        # A mixed value is rounded once more in the built-in median.
        close = pytest.approx(array.astype(float), rel=float(ml_dtypes.finfo(dtype).eps), abs=1e-6)
        assert results[0][name].astype(float) == close


def test_what_a_rule_sees(rng):
    rows, reference = rng.normal(size=(4, 30)), rng.normal(size=30)
    seen = {}

    def rule(updates):
        seen.update(vars(updates), distances=updates.distances(), norms=updates.norms())
        seen.update(array=updates.array(), reference=updates.reference(), count=len(updates))
        return updates.trimmed_mean(1, among=[3, 0, 1])

    outcome = fedagg.Aggregator(rule=rule).aggregate(
        rows, weights=[1, 2, 3, 4], names=list("abcd"), reference=reference
    )
    assert (seen["count"], seen["names"], seen["byzantine"]) == (4, list("abcd"), 0)
    assert seen["weights"].tolist() == [1, 2, 3, 4]
    assert seen["distances"] == pytest.approx(((rows[:, None] - rows) ** 2).sum(axis=2), rel=1e-5)
    assert seen["norms"] == pytest.approx(((rows - reference) ** 2).sum(axis=1), rel=1e-5)
    assert seen["array"].tolist() == rows.tolist()
    assert seen["reference"].tolist() == reference.tolist()
    assert outcome.model.tolist() == np.median(rows[[0, 1, 3]], axis=0).tolist()
    assert outcome.kept == [3, 0, 1]


def test_buckets_have_their_members_names_and_steps_have_a_zero_reference(rng):
    def rule(updates):
        assert sorted("+".join(updates.names).split("+")) == list("01234")
        assert sorted(updates.weights) == [1, 2, 2]
        return updates.reference() + 1

    result = fedagg.aggregate(rng.normal(size=(5, 2)), rule=rule, pre="bucketing", reference="zero")
    assert result.tolist() == [1, 1]


def test_a_rule_may_use_pytorch_and_other_rules():
    updates = [torch.full((3,), float(i), dtype=torch.bfloat16) for i in (1, 2, 9)]
    result = fedagg.aggregate(
        updates, rule=lambda u: fedagg.aggregate(torch.from_numpy(u.array()), rule="median")
    )
    assert (result.dtype, result.tolist()) == (torch.bfloat16, [2, 2, 2])


@pytest.mark.parametrize(
    "rule",
    [
        multi_krum,
        lambda updates: np.nanmedian(updates.array(), axis=0),
        lambda updates: updates.weighted_mean([name == "0" for name in updates.names]),
    ],
)
def test_a_rule_never_sees_or_hides_a_nan(rng, rule):
    updates = models(rng)
    updates[4]["b"][0] = np.nan
    with pytest.warns(fedagg.AggregationWarning, match="update 4 is left out"):
        result = fedagg.aggregate(updates, rule=rule, byzantine=2)
    assert_same(result, fedagg.aggregate(updates[:4] + updates[5:], rule=rule, byzantine=2))


def test_an_exception_is_raised_once_and_changes_no_state(rng):
    calls = []

    def rule(updates):
        calls.append(updates)
        if len(calls) == 2:
            raise KeyError("mine")
        return updates.trimmed_mean(1)

    rows, model = rng.normal(size=(3, 8)), np.zeros(8)
    own = fedagg.Aggregator(rule=rule, optimizer="fedadam")
    built_in = fedagg.Aggregator(rule="median", optimizer="fedadam")
    for aggregator in (own, built_in):
        aggregator.aggregate(rows, reference=model)
    with pytest.raises(KeyError, match="mine"):
        own.aggregate(rows, reference=model)
    assert len(calls) == 2
    results = [each.aggregate(-rows, reference=model).model.tolist() for each in (own, built_in)]
    assert results[0] == results[1]
    with pytest.raises(RuntimeError, match="the round is over"):
        calls[0].array()


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda u: u.norms(), r"norms\(\) needs a reference"),
        (lambda u: u.array(), r"or 2 values, not float32 \(3, 2\)"),
        (lambda u: np.array([1, np.nan]), "a NaN or an infinity"),
        (lambda u: np.array([1, 1e9]), "the rule's vector: .*float16"),
        (lambda u: u.weighted_mean([1, 1]), "2 weights for 3 updates"),
        (lambda u: u.weighted_mean([1, -1, 1]), "not negative"),
        (lambda u: u.weighted_mean([0, 0, 0]), "not all zero"),
        (lambda u: u.trimmed_mean(1, [0, 1]), "leaves none of 2 updates"),
        (lambda u: u.trimmed_mean(0, []), "leaves none of 0 updates"),
        (lambda u: u.trimmed_mean(0, [0, 0]), "different positions from 0 to 2"),
        (lambda u: u.trimmed_mean(0, [-1]), "different positions from 0 to 2"),
    ],
)
def test_a_wrong_use_is_an_error(rule, message):
    with pytest.raises(ValueError, match=message):
        fedagg.aggregate(np.ones((3, 2), np.float16), rule=rule)


def test_a_rule_needs_an_honest_majority():
    with pytest.raises(ValueError, match="multi_krum with f=2 needs 5 updates, got 4"):
        fedagg.aggregate(np.ones((4, 2)), rule=multi_krum, byzantine=2)


@pytest.mark.parametrize("duplicate", [lambda a: pickle.loads(pickle.dumps(a)), copy.deepcopy])
@pytest.mark.parametrize("rounds_before", [0, 2])
@pytest.mark.parametrize(
    "settings",
    [
        {"optimizer": "fedadam"},
        {"rule": "centered-clipping", "options": {"tau": 1}, "optimizer": "fedavgm"},
        {"rule": "median", "pre": "bucketing", "options": {"seed": 4}},
        {"rule": multi_krum, "byzantine": 1, "optimizer": "fedyogi", "buffers": ["b"]},
    ],
)
def test_a_pickled_aggregator_continues_exactly(rng, settings, rounds_before, duplicate):
    original = fedagg.Aggregator(**settings)
    model = models(rng, 1, np.float16)[0]
    for _ in range(rounds_before):
        model = original.aggregate(models(rng, dtype=np.float16), reference=model).model
    restored = duplicate(original)
    for _ in range(2):
        updates = [dict(reversed(update.items())) for update in models(rng, dtype=np.float16)]
        results = [each.aggregate(updates, reference=model).model for each in (original, restored)]
        assert_same(*results)
        model = results[0]
