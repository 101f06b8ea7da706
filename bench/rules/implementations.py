"""The implementations of each rule that we time. Each gets its input in its preferred form."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

import byzfl
import hand_written
import instruction_sets
import numpy as np
import torch
from flwr.app import Array, ArrayRecord, MetricRecord, RecordDict
from flwr.server.strategy import aggregate as flower
from flwr.serverapp import strategy as strategies
from numpy.typing import NDArray
from nvflare.app_common.aggregators.weighted_aggregation_helper import WeightedAggregationHelper

import fedagg

Rows = NDArray[np.float32]

OURS, HAND_WRITTEN = "fedagg", "hand-written"  # The sources of fedagg all start with OURS.
RULES = ("fedavg", "median", "trimmed-mean", "krum", "multi-krum", "geometric-median", "bulyan")


@dataclass(frozen=True)
class Implementation:
    rule: str
    source: str
    variant: str
    run: Callable[[], Any]


def all_implementations(rows: Rows, f: int) -> Iterator[Implementation]:
    """Yields all the implementations. For each rule, fedagg's fastest comes first."""
    for rule in RULES:
        byzantine = None if rule == "fedavg" else f
        aggregate = partial(fedagg.aggregate, rows, rule=rule, byzantine=byzantine)
        for name in instruction_sets.available():
            run = partial(instruction_sets.run_with, name, aggregate)
            yield Implementation(rule, f"{OURS}, {name}" if name else OURS, "", run)
    yield from by_hand(rows, f)
    yield from libraries(rows, f)


def by_hand(rows: Rows, f: int) -> Iterator[Implementation]:
    n = len(rows)
    yield Implementation(
        "fedavg", HAND_WRITTEN, "NumPy", partial(hand_written.combine, rows, np.ones(n))
    )
    for rule, per_side in {"median": (n - 1) // 2, "trimmed-mean": f}.items():
        for variant, trim in {
            "sort": hand_written.trim_by_sort,
            "network": hand_written.trim_by_network,
        }.items():
            yield Implementation(rule, HAND_WRITTEN, variant, partial(trim, rows, per_side))

    def measure_then(finish: Callable[..., Any], gram: Callable[[Rows], Any]) -> Any:
        return finish(rows, f, gram(rows))

    for rule, finish in {
        "krum": hand_written.krum,
        "multi-krum": hand_written.multi_krum,
        "geometric-median": hand_written.geometric_median,
        "bulyan": hand_written.bulyan,
    }.items():
        for variant, gram in {
            "NumPy": hand_written.gram_numpy,
            "PyTorch": hand_written.gram_torch,
        }.items():
            yield Implementation(rule, HAND_WRITTEN, variant, partial(measure_then, finish, gram))


def libraries(rows: Rows, f: int) -> Iterator[Implementation]:
    n = len(rows)

    def results() -> list[tuple[list[NDArray[Any]], int]]:
        return [([row], 1) for row in rows]

    for rule, run in {
        "fedavg": lambda: flower.aggregate(results()),
        "median": lambda: flower.aggregate_median(results()),
        "trimmed-mean": lambda: flower.aggregate_trimmed_avg(results(), f / n),
        "krum": lambda: flower.aggregate_krum(results(), f, 0),
        "multi-krum": lambda: flower.aggregate_krum(results(), f, n - f),
        # This API's Bulyan runs Krum n - 2f times, which takes minutes. Only the newer API's Bulyan
        # is timed.
    }.items():
        yield Implementation(rule, "Flower", "legacy", run)
    yield from flower_messages(rows, f)

    for rule, aggregator in {
        "fedavg": byzfl.Average(),
        "median": byzfl.Median(),
        "trimmed-mean": byzfl.TrMean(f),
        "krum": byzfl.Krum(f),
        "multi-krum": byzfl.MultiKrum(f),
        "geometric-median": byzfl.GeometricMedian(),
    }.items():
        yield Implementation(rule, "ByzFL", "NumPy", partial(aggregator, rows))
        yield Implementation(rule, "ByzFL", "PyTorch", partial(aggregator, torch.from_numpy(rows)))

    def nvflare(updates: Any) -> Any:
        helper = WeightedAggregationHelper()
        for i, row in enumerate(updates):
            helper.add({"w": row}, 1.0, str(i), 0)
        return helper.get_result()["w"]

    yield Implementation("fedavg", "NVFlare", "NumPy", partial(nvflare, rows))
    yield Implementation("fedavg", "NVFlare", "PyTorch", partial(nvflare, torch.from_numpy(rows)))


def flower_messages(rows: Rows, f: int) -> Iterator[Implementation]:
    """Flower's newer strategies take serialised records, so their times include decoding."""
    metrics = MetricRecord({"num-examples": 1})
    arrays = [Array(row) for row in rows]

    def train(strategy: Any) -> Any:
        # Build the records for each call, because some strategies empty them.
        records = [
            RecordDict({"arrays": ArrayRecord({"w": w}), "metrics": metrics}) for w in arrays
        ]
        replies = [SimpleNamespace(content=record, has_error=lambda: False) for record in records]
        return strategy.aggregate_train(1, replies)[0].to_numpy_ndarrays()

    for rule, strategy in {
        "median": strategies.FedMedian(),
        "trimmed-mean": strategies.FedTrimmedAvg(beta=f / len(rows)),
        "krum": strategies.Krum(num_malicious_nodes=f),
        "multi-krum": strategies.MultiKrum(
            num_malicious_nodes=f, num_nodes_to_select=len(rows) - f
        ),
        "bulyan": strategies.Bulyan(num_malicious_nodes=f),
    }.items():
        yield Implementation(rule, "Flower", "messages", partial(train, strategy))
