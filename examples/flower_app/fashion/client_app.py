"""What each site runs."""

from typing import Any

import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from . import task

app = ClientApp()


def _set_up(message: Message, context: Context, part: str) -> tuple[Any, Any, Any]:
    net = task.network()
    net.load_state_dict(message.content.array_records["arrays"].to_torch_state_dict())
    site, sites = (int(context.node_config[key]) for key in ("partition-id", "num-partitions"))
    return net, *task.load(part, site, sites)


@app.train()
def train(message: Message, context: Context) -> Message:
    net, images, labels = _set_up(message, context, "train")
    config: Any = message.content["config"]
    torch.manual_seed(config["server-round"])
    optimizer = torch.optim.SGD(net.parameters(), lr=config["lr"])
    for batch in torch.randperm(len(labels)).split(128):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(net(images[batch]), labels[batch]).backward()
        optimizer.step()
    metrics = MetricRecord({"num-examples": len(labels)})
    content = RecordDict({"arrays": ArrayRecord(net.state_dict()), "metrics": metrics})
    return Message(content, reply_to=message)


@app.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    net, images, labels = _set_up(message, context, "t10k")
    metrics = MetricRecord({"num-examples": len(labels), **task.test(net, images, labels)})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)
