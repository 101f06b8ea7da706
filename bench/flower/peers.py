"""The Flower programs of the comparison: `peers.py client ADDRESS` and `peers.py server ...`."""

import sys
from typing import Any

import numpy as np
from flwr.client import NumPyClient
from flwr.common import NDArrays, Scalar
from flwr.compat.client.app import start_client
from flwr.compat.server.app import start_server
from flwr.server import ServerConfig
from flwr.server.strategy import FedAvg


def resnet18_shapes() -> list[tuple[int, ...]]:
    """The 62 weight tensors of ResNet-18 with ten classes: 11.2 million values, 45 MB."""
    shapes: list[tuple[int, ...]] = []

    def convolution(outputs: int, inputs: int, side: int) -> None:
        shapes.extend([(outputs, inputs, side, side), (outputs,), (outputs,)])

    convolution(64, 3, 7)
    inputs = 64
    for outputs in (64, 64, 128, 128, 256, 256, 512, 512):
        convolution(outputs, inputs, 3)
        convolution(outputs, outputs, 3)
        if inputs != outputs:
            convolution(outputs, inputs, 1)
        inputs = outputs
    return [*shapes, (10, 512), (10,)]


class Client(NumPyClient):
    """A client that does no training, so that a round is only transfer and aggregation."""

    def get_parameters(self, config: dict[str, Scalar]) -> NDArrays:
        random = np.random.default_rng(0)
        return [random.standard_normal(shape, dtype=np.float32) for shape in resnet18_shapes()]

    def fit(
        self, parameters: NDArrays, config: dict[str, Scalar]
    ) -> tuple[NDArrays, int, dict[str, Scalar]]:
        return [tensor + np.float32(0.01) for tensor in parameters], 100, {}


class AnnouncingFedAvg(FedAvg):
    """Prints a line after each round, as fedagg does."""

    def aggregate_fit(self, server_round: int, results: Any, failures: Any) -> Any:
        aggregate = super().aggregate_fit(server_round, results, failures)
        print(f"round {server_round}  updates {len(results)}/", flush=True)
        return aggregate


def serve(address: str, clients: int, rounds: int) -> None:
    strategy = AnnouncingFedAvg(
        fraction_evaluate=0, min_fit_clients=clients, min_available_clients=clients
    )
    start_server(server_address=address, config=ServerConfig(rounds), strategy=strategy)


if __name__ == "__main__":
    if sys.argv[1] == "client":
        start_client(server_address=sys.argv[2], client=Client().to_client(), insecure=True)
    else:
        serve(sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
