"""A SuperNode whose every call is made by the test. Its messages are those of Flower's library."""

import json

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Error, Message, MetricRecord, RecordDict
from flwr.common.serde import message_to_proto
from flwr.proto import fleet_pb2, message_pb2
from flwr.supercore.inflatable.inflatable_object import (
    get_all_nested_objects,
    get_object_tree,
    iterate_object_tree,
)
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents
from flwr.supercore.primitives.asymmetric import generate_key_pairs
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

PROJECT = """[project]
name = "toy"
version = "1.0.0"
[tool.flwr.app]
publisher = "tests"
[tool.flwr.app.components]
serverapp = "toy:server"
clientapp = "toy:client"
[tool.flwr.app.config]
rounds = 2
note = "a"
"""

# An evaluation's metrics, and the loss that they give.
LOSSES = [
    ({"kl_loss": 7.0, "Eval-Loss": 1.0}, 1),
    ({"test_logloss": 2.0, "loss_by_class": [1.0]}, 2),
    ({"kl_loss": 7.0, "ce_loss": 1.0}, None),
    ({"loss1": 7.0, "loss2": 1.0}, None),
    ({"score": 0.5}, None),
]


def write_app(folder, source="strategy = FedAvg()", project=PROJECT):
    folder.mkdir(exist_ok=True)
    (folder / "pyproject.toml").write_text(project)
    (folder / "toy.py").write_text(source)
    return folder


def plan(train=(), evaluate=(), **changes):
    """Returns the JSON that an agent gives for FedAvg with one round and no evaluation."""
    tasks = {"fraction": 1, "minimum": 1, "configs": [{}]}
    fields = {"strategy": "FedAvg", "refusal": None, "legacy": False, "rule": "fedavg"}
    fields |= {"byzantine": None, "pre": [], "rule_option": {}, "optimizer": "none"}
    fields |= {"optimizer_option": {}, "rounds": 1, "timeout": None, "min_nodes": 1}
    fields |= {"train": tasks | dict(train), "evaluate": tasks | {"fraction": 0} | dict(evaluate)}
    fields |= {"arrays_key": "arrays", "config_key": "config", "weight_key": "num-examples"}
    return json.dumps(fields | {"warnings": [], "unused": []} | changes)


def update(*arrays, examples=1, **metrics):
    metrics = MetricRecord({"num-examples": examples, **metrics})
    return {"arrays": ArrayRecord(list(arrays)), "metrics": metrics}


class FleetNode:
    def __init__(self, address, keys=None, ca=None):
        self.keys = keys or generate_key_pairs()
        signing = [NodeAuthHttpInterceptor(*self.keys)]
        self.client = FleetHttpClient.from_server_address(
            address, ca is None, ca and ca.read_bytes(), signing
        )
        self.message = None

    def close(self):
        self.client.close()

    def activate(self):
        return self.client.ActivateNode(fleet_pb2.ActivateNodeRequest()).node_id

    def poll(self):
        """Returns the tree of the next message."""
        while not (
            pulled := self.client.PullMessages(fleet_pb2.PullMessagesRequest())
        ).messages_list:
            pass
        return pulled.message_object_trees[0]

    def pull(self, object_id):
        request = message_pb2.PullObjectRequest(object_id=object_id)
        return self.client.PullObject(request).object_content

    def expect(self, message_type):
        tree = self.poll()
        contents = {part.object_id: self.pull(part.object_id) for part in iterate_object_tree(tree)}
        self.client.ConfirmMessageReceived(message_pb2.ConfirmMessageReceivedRequest())
        self.message = inflate_object_from_contents(tree.object_id, contents)
        self.message.metadata.__dict__["_message_id"] = tree.object_id
        assert self.message.metadata.message_type == message_type
        return self.message.content

    def announce(self, content):
        """Returns a request for each object of the reply, with children before their parents."""
        reply = Message(
            content if isinstance(content, Error) else RecordDict(content), reply_to=self.message
        )
        envelope, tree = message_to_proto(reply), get_object_tree(reply)
        envelope.ClearField("content")
        request = fleet_pb2.PushMessagesRequest(
            messages_list=[envelope], message_object_trees=[tree]
        )
        wanted = self.client.PushMessages(request)
        objects = get_all_nested_objects(reply)
        ids = dict.fromkeys(part.object_id for part in iterate_object_tree(tree))
        return [
            message_pb2.PushObjectRequest(
                object_id=id, object_content=objects[id].deflate(), session_id=wanted.session_id
            )
            for id in ids
            if id in wanted.objects_to_push
        ]

    def push(self, requests):
        for request in requests:
            assert self.client.PushObject(request).stored

    def reply(self, content):
        self.push(self.announce(content))

    def introduce(self, name, **properties):
        self.expect("query.properties")
        self.reply({"answer": ConfigRecord({"name": name, **properties})})
        return self

    def give_plan(self, text):
        self.expect("query.plan")
        self.reply({"answer": ConfigRecord({"plan": text})})

    def give_parameters(self, *arrays):
        self.expect("query.parameters")
        self.reply({"answer": ArrayRecord(list(arrays) or [np.zeros(2, np.float32)])})

    def train(self, *arrays, **metrics):
        content = self.expect("train")
        self.reply(update(*arrays, **metrics))
        return content
