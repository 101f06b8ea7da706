"""Compares results with Flower and ByzFL in float64, where they define a rule as we do."""

import warnings

import pytest
from flwr.common import Code, FitRes, Status, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server import strategy
from flwr.server.strategy import aggregate as flower
from numpy.testing import assert_allclose

import fedagg

with warnings.catch_warnings(action="ignore"):
    import byzfl

SIZES = [(7, 1), (11, 2), (12, 2), (16, 3)]


def updates(rng, n, f, size=37):
    rows = rng.normal(size=(n, size)) * rng.uniform(0.1, 1, (n, 1))
    rows[:f] += 2
    return rng.permutation(rows)


@pytest.mark.parametrize(("n", "f"), SIZES)
def test_rules_agree_with_flower(rng, n, f):
    models = [[row[:30].reshape(5, 6), row[30:]] for row in updates(rng, n, f)]
    weights = rng.integers(1, 100, n).tolist()

    def results():
        return list(zip(models, weights, strict=True))

    for theirs, settings in [
        (flower.aggregate(results()), {}),
        (flower.aggregate_median(results()), {"rule": "median"}),
        (
            flower.aggregate_trimmed_avg(results(), 0.2),
            {"rule": "trimmed-mean", "options": {"beta": 0.2}},
        ),
        (flower.aggregate_krum(results(), f, 0), {"rule": "krum", "byzantine": f}),
        (
            flower.aggregate_krum(results(), f, 4),
            {"rule": "multi-krum", "byzantine": f, "options": {"keep": 4, "weighted": True}},
        ),
        (
            flower.aggregate_bulyan(results(), f, flower.aggregate_krum, to_keep=0),
            {"rule": "bulyan", "byzantine": f},
        ),
    ]:
        ours = fedagg.aggregate(models, weights=weights, **settings)
        for a, b in zip(ours, theirs, strict=True):
            assert_allclose(a, b, atol=1e-12, err_msg=str(settings))


@pytest.mark.parametrize(("n", "f"), SIZES)
def test_rules_and_pre_aggregators_agree_with_byzfl(rng, n, f):
    rows = updates(rng, n, f)
    rules = [
        (byzfl.Median(), "median", {}),
        (byzfl.TrMean(f), "trimmed-mean", {}),
        (byzfl.Meamed(f), "meamed", {}),
        (byzfl.Krum(f), "krum", {"neighbors": n - f - 1}),
        (byzfl.MultiKrum(f), "multi-krum", {"neighbors": n - f - 1}),
        (byzfl.MDA(f), "mda", {}),
        (byzfl.MoNNA(f, 3), "monna", {"trusted": 3}),
        (byzfl.GeometricMedian(0.1, 2000), "geometric-median", {"nu": 0.1, "tolerance": 1e-9}),
    ]
    for theirs, rule, options in rules:
        for steps, pre in [
            ([], []),
            ([byzfl.Clipping(2.0)], ["clip"]),
            ([byzfl.ARC(f), byzfl.NNM(f)], ["arc", "nnm"]),
        ]:
            seen = rows.copy()  # ByzFL clips in place.
            for step in steps:
                seen = step(seen)
            ours = fedagg.aggregate(
                rows, rule=rule, byzantine=f, pre=pre, options=options, reference="zero"
            )
            assert_allclose(ours, theirs(seen), atol=1e-7, err_msg=f"{pre} {rule}")


def test_centered_clipping_agrees_with_byzfl_over_rounds(rng):
    theirs = byzfl.CenteredClipping(L=3, tau=1.5)
    ours = fedagg.Aggregator(rule="centered-clipping", options={"tau": 1.5})
    for _ in range(4):
        rows = updates(rng, 9, 2)
        assert_allclose(ours.aggregate(rows, reference="zero").model, theirs(rows), atol=1e-12)


@pytest.mark.parametrize(
    ("name", "make", "options"),
    [
        (
            "fedavgm",
            lambda **given: strategy.FedAvgM(
                server_learning_rate=0.7, server_momentum=0.9, **given
            ),
            {"learning_rate": 0.7},
        ),
        ("fedadam", lambda **given: strategy.FedAdam(tau=1e-3, **given), {"flower": True}),
        ("fedyogi", strategy.FedYogi, {"flower": True}),
        ("fedadagrad", lambda **given: strategy.FedAdagrad(tau=1e-3, **given), {"flower": True}),
    ],
)
def test_optimizers_agree_with_flower(rng, name, make, options):
    model = rng.normal(size=20)
    theirs = make(initial_parameters=ndarrays_to_parameters([model]))
    ours = fedagg.Aggregator(optimizer=name, optimizer_options=options)
    for server_round in range(1, 6):
        rows = model + rng.normal(size=(3, 20)) * 0.1
        results = [
            (None, FitRes(Status(Code.OK, ""), ndarrays_to_parameters([row]), 5, {}))
            for row in rows
        ]
        model = ours.aggregate(rows, reference=model).model
        parameters, _ = theirs.aggregate_fit(server_round, results, [])
        assert_allclose(model, parameters_to_ndarrays(parameters)[0], atol=1e-10)
