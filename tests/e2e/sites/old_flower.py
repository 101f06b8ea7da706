"""A client in the style of Flower 1.0. It runs in an environment that has that release."""

import sys

import flwr as fl
import numpy as np


class Client(fl.client.NumPyClient):
    def get_properties(self, config):
        return {"name": "old", "flwr": fl.__version__}

    def get_parameters(self, config):
        return [np.zeros(2, np.float32)]

    def fit(self, parameters, config):
        return [parameters[0] + 4], 1, {"round": config["server_round"]}

    def evaluate(self, parameters, config):
        return float(parameters[0][0]), 1, {}


fl.client.start_numpy_client(server_address=sys.argv[1], client=Client())
