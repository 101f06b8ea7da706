"""Runs the benchmark's clients in Flower's simulation, and prints the seconds of each round.

Usage: with_flower.py CLIENTS ROUNDS
"""

import json
import sys
import time
from typing import Any

import numpy as np
import perceptron
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation

CLIENTS, ROUNDS = map(int, sys.argv[1:])
client_app = ClientApp()
server_app = ServerApp()


@client_app.train()
def train(message: Message, context: Context) -> Message:
    client = perceptron.numbered_client(int(context.node_config["partition-id"]))
    received = message.content.array_records["arrays"].to_numpy_ndarrays()
    config = {"server_round": message.content.config_records["config"]["server-round"]}
    model, examples, metrics = client.fit(received, config)
    reply: dict[str, Any] = {
        "arrays": ArrayRecord(model),
        "metrics": MetricRecord({"num-examples": examples, **metrics}),
    }
    return Message(RecordDict(reply), reply_to=message)


@server_app.main()
def main(grid: Grid, context: Context) -> None:
    times: list[float] = []
    strategy = FedAvg(fraction_evaluate=0, min_train_nodes=CLIENTS, min_available_nodes=CLIENTS)
    result = strategy.start(
        grid,
        ArrayRecord(perceptron.untrained()),
        ROUNDS,
        evaluate_fn=lambda round, arrays: times.append(time.perf_counter()),
    )
    accuracy = perceptron.accuracy(result.arrays.to_numpy_ndarrays())
    print(json.dumps({"seconds": np.diff(times).tolist(), "accuracy": accuracy}))


# Flower's default of two CPUs for a client would leave half of the cores unused.
run_simulation(
    server_app,
    client_app,
    CLIENTS,
    backend_config={"client_resources": {"num_cpus": 1, "num_gpus": 0}},
)
