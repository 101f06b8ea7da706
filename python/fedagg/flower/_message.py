"""The strategy for Flower's message API, `flwr.serverapp.strategy`."""

from collections.abc import Iterable
from typing import Any

from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg

from fedagg.flower._rounds import Reply, Report, RoundAggregator, log, metrics_or_none


def _by_key(record: ArrayRecord) -> dict[str, bytes]:
    return {key: array.data for key, array in record.items()}


class FedAgg(FedAvg):
    """Flower's FedAvg with fedagg's aggregation, for `flwr.serverapp.strategy`.

    It takes the arguments of `fedagg.Aggregator` and of FedAvg. For example: `FedAgg(rule="krum",
    byzantine=2)`.
    """

    def __init__(self, **arguments: Any) -> None:
        self._rounds = RoundAggregator(arguments)
        arguments.setdefault("min_train_nodes", self._rounds.min_clients)
        arguments.setdefault("min_available_nodes", self._rounds.min_clients)
        super().__init__(**arguments)

    @property
    def report(self) -> Report:
        """Who was accepted, rejected and kept in the last round."""
        return self._rounds.report

    def summary(self) -> None:
        log.info("\t├──> fedagg: %s", self._rounds.aggregator.description)
        super().summary()

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self._rounds.sent = _by_key(arrays)
        return super().configure_train(server_round, arrays, config, grid)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        contents, usable, rejected = {}, {}, {}
        for message in replies:
            name = str(message.metadata.src_node_id)
            if message.has_error():
                rejected[name] = str(message.error.reason)
                continue
            content = contents[name] = message.content
            if len(content.array_records) != 1 or len(content.metric_records) != 1:
                rejected[name] = "a reply must hold one ArrayRecord and one MetricRecord"
                continue
            (arrays,), (metrics,) = content.array_records.values(), content.metric_records.values()
            usable[name] = Reply(_by_key(arrays), metrics.get(self.weighted_by_key))

        model = self._rounds.aggregate(usable, rejected)
        if model is None:
            return None, None
        accepted = [contents[name] for name in self.report.accepted]
        return (
            ArrayRecord({key: Array(array) for key, array in model.items()}),
            metrics_or_none(lambda: self.train_metrics_aggr_fn(accepted, self.weighted_by_key)),
        )
