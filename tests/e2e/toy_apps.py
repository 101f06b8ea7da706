"""Small NumPy apps, and a Grid with which Flower's own strategies run them for comparison."""

import importlib
import sys
import textwrap
from contextlib import contextmanager
from types import SimpleNamespace

from fleet_node import write_app
from flwr.app import Context, RecordDict
from flwr.common import parameters_to_ndarrays
from flwr.serverapp.strategy import Strategy
from flwr.supercore.task_identity import TaskIdentity
from harness import running

# A site's step depends on everything that a ClientApp is given.
MESSAGE_CLIENT = """
import numpy as np
from flwr.app import *
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import *

KEYS = {}

def doubling_mod(message, context, call_next):
    reply = call_next(message, context)
    reply.content["m"][KEYS.get("weighted_by_key", "num-examples")] *= 2
    return reply

client = ClientApp(mods=[doubling_mod])

def first_model():
    return ArrayRecord({"w": Array(np.zeros((2, 3))), "b": Array(np.ones(4))})

@client.train()
def train(message, context):
    arrays = message.content[KEYS.get("arrayrecord_key", "arrays")]
    config = message.content[KEYS.get("configrecord_key", "config")]
    site = context.node_config["partition-id"]
    calls = context.state.setdefault("calls", MetricRecord({"n": 0}))
    calls["n"] += 1
    rate = config.get("lr", 0.5) / calls["n"] + config.get("proximal-mu", 0)
    rate *= sum(config.get("factors", [1])) * len(context.run_config["note"])
    rng = np.random.default_rng([site, config["server-round"]])
    trained = {k: Array(a.numpy() + rate * rng.normal(1, 1, a.shape)) for k, a in arrays.items()}
    metrics = {KEYS.get("weighted_by_key", "num-examples"): site + 1, "rate": rate, "site": site}
    content = RecordDict({"a": ArrayRecord(trained), "m": MetricRecord(metrics)})
    return Message(content, reply_to=message)

@client.evaluate()
def evaluate(message, context):
    arrays = message.content[KEYS.get("arrayrecord_key", "arrays")]
    size = float(arrays["w"].numpy().sum()) + context.node_config["partition-id"]
    metrics = {KEYS.get("weighted_by_key", "num-examples"): 1, "size": size}
    return Message(RecordDict({"m": MetricRecord(metrics)}), reply_to=message)

server = ServerApp()
"""

LEGACY_CLIENT = """
import numpy as np
from flwr.app import MetricRecord
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from flwr.common import ndarrays_to_parameters
from flwr.server import ServerAppComponents, ServerConfig
from flwr.server.strategy import *
from flwr.serverapp import ServerApp

class Site(NumPyClient):
    def __init__(self, context):
        self.site = context.node_config["partition-id"]
        self.calls = context.state.setdefault("calls", MetricRecord({"n": 0}))

    def get_parameters(self, config):
        return [np.full(3, 10.0)]

    def fit(self, parameters, config):
        self.calls["n"] += 1
        step = (self.site + 1) * config["lr"] * self.calls["n"]
        return [parameters[0] + step], self.site + 1, {"note": "text"}

    def evaluate(self, parameters, config):
        return float(parameters[0][0]), 1, {}

client = ClientApp(lambda context: Site(context).to_client())

def server_fn(context):
    strategy = STRATEGY(on_fit_config_fn=lambda round: {"lr": 3.0 * round}, **OPTIONS)
    return ServerAppComponents(strategy=strategy, config=ServerConfig(context.run_config["rounds"]))

server = ServerApp(server_fn=server_fn)
"""
# Two sites take weighted steps of 5/3 * lr * calls, which are 5 and 20 in the two rounds.
LEGACY_GAIN = 25


def message_app(folder, strategy="FedAvg()", start="", before="", after="pass"):
    main = f"""
@server.main()
def main(grid, context):
    result = ({strategy}).start(grid, first_model(), context.run_config["rounds"], {start})
    {after}
"""
    return write_app(folder, MESSAGE_CLIENT + textwrap.dedent(before) + main)


def legacy_app(folder, options="dict()", after=""):
    return write_app(folder, f"{LEGACY_CLIENT}OPTIONS = {options}\nSTRATEGY = FedAvg\n{after}")


class LocalGrid:
    def __init__(self, client, sites, run_config):
        self._client = client
        self._contexts = {
            2 + i: Context(1, 2 + i, {"partition-id": i}, RecordDict(), run_config)
            for i in range(sites)
        }

    def get_node_ids(self):
        return list(self._contexts)

    def send_and_receive(self, messages, timeout):
        return [self._client(m, self._contexts[m.metadata.dst_node_id]) for m in messages]


def result_in_flower(app, sites, monkeypatch, **run_config):
    TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1
    monkeypatch.syspath_prepend(app)
    toy, results, start = importlib.import_module("toy"), [], Strategy.start
    run_config = {"rounds": 2, "note": "a"} | run_config
    with monkeypatch.context() as patch:
        patch.setattr(
            Strategy, "start", lambda *a, **k: results.append(start(*a, **k)) or results[0]
        )
        toy.server(
            LocalGrid(toy.client, sites, run_config), Context(1, 1, {}, RecordDict(), run_config)
        )
    return results[0]


def legacy_model_in_flower(app, sites, monkeypatch):
    monkeypatch.syspath_prepend(app)
    toy = importlib.import_module("toy")
    strategy = toy.server_fn(Context(1, 1, {}, RecordDict(), {"rounds": 2})).strategy
    contexts = [Context(1, 2 + i, {"partition-id": i}, RecordDict(), {}) for i in range(sites)]
    manager = SimpleNamespace(num_available=lambda: sites, sample=lambda **_: contexts)
    model = strategy.initialize_parameters(manager)
    for round in (1, 2):
        tasks = strategy.configure_fit(round, model, manager)
        results = [(None, toy.Site(context).to_client().fit(task)) for context, task in tasks]
        model, _ = strategy.aggregate_fit(round, results, [])
    return parameters_to_ndarrays(model)


@contextmanager
def sdk_client(app, address, node_config, *flags, **options):
    command = [sys.executable, "-m", "fedagg.flower", app, f"--server={address}"]
    command += [f"--node-config={node_config}", *flags]
    with running(*command, **options) as process:
        yield process
