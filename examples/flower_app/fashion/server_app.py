"""The plan of the run: its first model, its rounds and its strategy."""

import torch
from flwr.app import ArrayRecord, ConfigRecord, Context, MetricRecord
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

from . import task

app = ServerApp()


def evaluate(round: int, arrays: ArrayRecord) -> MetricRecord:
    net = task.network()
    net.load_state_dict(arrays.to_torch_state_dict())
    return MetricRecord({**task.test(net, *task.load("t10k"))})


@app.main()
def main(grid: Grid, context: Context) -> None:
    torch.manual_seed(0)
    result = FedAvg().start(
        grid,
        ArrayRecord(task.network().state_dict()),
        num_rounds=int(context.run_config["num-server-rounds"]),
        train_config=ConfigRecord({"lr": context.run_config["learning-rate"]}),
        evaluate_fn=evaluate,
    )
    torch.save(result.arrays.to_torch_state_dict(), str(context.run_config["save-as"]))
