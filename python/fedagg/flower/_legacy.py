"""The strategy for Flower's older API, `flwr.server.strategy`."""

from functools import partial
from typing import Any

from flwr.common import FitIns, FitRes, Parameters, Scalar, ndarrays_to_parameters
from flwr.server.client_manager import ClientManager
from flwr.server.client_proxy import ClientProxy
from flwr.server.strategy import FedAvg

from fedagg.flower._rounds import Reply, Report, RoundAggregator, metrics_or_none


def _by_position(parameters: Parameters) -> dict[str, bytes]:
    return {str(position): tensor for position, tensor in enumerate(parameters.tensors)}


class LegacyFedAgg(FedAvg):
    """Flower's FedAvg with fedagg's aggregation, for `flwr.server.strategy`.

    It takes the arguments of `fedagg.Aggregator` and of FedAvg. For example:
    `LegacyFedAgg(rule="krum", byzantine=2)`.
    """

    def __init__(self, **arguments: Any) -> None:
        self._rounds = RoundAggregator(arguments)
        arguments.setdefault("min_fit_clients", self._rounds.min_clients)
        arguments.setdefault("min_available_clients", self._rounds.min_clients)
        super().__init__(**arguments)

    def __repr__(self) -> str:
        return f"LegacyFedAgg({self._rounds.aggregator.description})"

    @property
    def report(self) -> Report:
        """Who was accepted, rejected and kept in the last round."""
        return self._rounds.report

    def configure_fit(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, FitIns]]:
        self._rounds.sent = _by_position(parameters)
        return super().configure_fit(server_round, parameters, client_manager)

    def aggregate_fit(
        self,
        server_round: int,
        results: list[tuple[ClientProxy, FitRes]],
        failures: list[tuple[ClientProxy, FitRes] | BaseException],
    ) -> tuple[Parameters | None, dict[str, Scalar]]:
        if failures and not self.accept_failures:
            results = []
        named = {
            str(getattr(client, "cid", index)): result
            for index, (client, result) in enumerate(results)
        }
        replies = {
            name: Reply(_by_position(result.parameters), result.num_examples)
            for name, result in named.items()
        }
        model = self._rounds.aggregate(replies, {})
        if model is None:
            return None, {}
        sent = [(named[name].num_examples, named[name].metrics) for name in self.report.accepted]
        combine = self.fit_metrics_aggregation_fn
        metrics = metrics_or_none(partial(combine, sent)) if combine is not None else None
        return ndarrays_to_parameters(list(model.values())), metrics or {}
