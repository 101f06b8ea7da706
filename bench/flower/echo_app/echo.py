"""An app whose rounds cost only what it takes to move and average ten tensors of 4.5 MB."""

from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

client = ClientApp()
server = ServerApp()


@client.train()
def train(message: Message, context: Context) -> Message:
    # The benchmark takes these files as the starts of the rounds.
    Path(str(context.run_config["marks"]), str(message.content["config"]["server-round"])).touch()
    # Each update is different, because Flower sends equal objects only once.
    step = np.float32(1 + int(context.node_config["partition-id"]))
    arrays = [array + step for array in message.content.array_records["arrays"].to_numpy_ndarrays()]
    metrics = MetricRecord({"num-examples": 1})
    return Message(
        RecordDict({"arrays": ArrayRecord(arrays), "metrics": metrics}), reply_to=message
    )


@server.main()
def main(grid: Grid, context: Context) -> None:
    arrays = list(np.random.default_rng(0).random((10, 1_125_000), np.float32))
    strategy = FedAvg(fraction_evaluate=0, min_train_nodes=4, min_available_nodes=4)
    strategy.start(grid, ArrayRecord(arrays), int(context.run_config["rounds"]))
