"""A plain Flower client, which does not import fedagg.

Usage: flower_client.py ADDRESS SITE SITES
"""

import sys

import fashion_mnist
import numpy as np
import softmax
from flwr.client import NumPyClient, start_client
from flwr.common import Config, Metrics, NDArrays


class Site(NumPyClient):
    def __init__(self, site: int, sites: int) -> None:
        self.train, self.test = fashion_mnist.load(site, sites)

    def get_parameters(self, config: Config) -> NDArrays:
        return [softmax.untrained()]

    def fit(self, parameters: NDArrays, config: Config) -> tuple[NDArrays, int, Metrics]:
        (weights,) = parameters
        count = len(self.train[1])
        for batch in np.array_split(np.arange(count), count // int(config["batch_size"])):
            weights = weights - 0.05 * softmax.gradient(weights, self.train, batch)
        return [weights], count, {"batch_size": config["batch_size"]}

    def evaluate(self, parameters: NDArrays, config: Config) -> tuple[float, int, Metrics]:
        loss, accuracy = softmax.loss_and_accuracy(parameters[0], self.test)
        return loss, len(self.test[1]), {"accuracy": accuracy}


if __name__ == "__main__":
    client = Site(int(sys.argv[2]), int(sys.argv[3]))
    start_client(server_address=sys.argv[1], client=client.to_client(), insecure=True)
