"""One round of Flower's SecAgg+, with its own workflow and its own mod, in this process."""

import time
from collections.abc import Iterable
from copy import deepcopy
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Context, Error, Message, RecordDict
from flwr.client import ClientApp, NumPyClient
from flwr.client.mod import secaggplus_mod
from flwr.server import LegacyContext, SimpleClientManager
from flwr.server.compat.grid_client_proxy import GridClientProxy
from flwr.server.strategy import FedAvg
from flwr.server.workflow import SecAggPlusWorkflow
from flwr.server.workflow.constant import MAIN_CONFIGS_RECORD, MAIN_PARAMS_RECORD, Key
from flwr.supercore.task_identity import TaskIdentity

STEP = 0.25


class _Client(NumPyClient):
    def fit(self, parameters: Any, config: Any) -> Any:
        return [parameters[0] + STEP], 1000, {}


def _context(node: int) -> Context:
    return Context(run_id=1, node_id=node, node_config={}, state=RecordDict(), run_config={})


class _Grid:
    """Calls the clients directly, and adds up their CPU time. The first nodes send no update."""

    def __init__(self, nodes: range, dropouts: int) -> None:
        self.client_seconds = 0.0
        self._app = ClientApp(lambda context: _Client().to_client(), mods=[secaggplus_mod])
        self._contexts = {node: _context(node) for node in nodes}
        self._dropouts = nodes[:dropouts]

    def send_and_receive(self, messages: Iterable[Message], timeout: object) -> list[Message]:
        start = time.process_time()
        replies = [self._answer(deepcopy(message)) for message in messages]
        self.client_seconds += time.process_time() - start
        return replies

    def _answer(self, message: Message) -> Message:
        node = message.metadata.dst_node_id
        if node in self._dropouts and message.content.array_records:
            return Message(Error(0), reply_to=message)
        return self._app(message, self._contexts[node])


def server_seconds(clients: int, dropouts: int, values: int, shares: int, threshold: int) -> float:
    """Returns the server's CPU time. It has no network and no disk to pay for."""
    TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1
    nodes = range(2, clients + 2)
    grid: Any = _Grid(nodes, dropouts)
    manager = SimpleClientManager()
    for node in nodes:
        manager.register(GridClientProxy(node, grid, run_id=1))
    context = LegacyContext(_context(1), strategy=FedAvg(), client_manager=manager)
    context.state[MAIN_CONFIGS_RECORD] = ConfigRecord({Key.CURRENT_ROUND: 1})
    context.state[MAIN_PARAMS_RECORD] = ArrayRecord([np.zeros(values, np.float32)])

    start = time.process_time()
    SecAggPlusWorkflow(shares if shares < clients else 1.0, threshold)(grid, context)
    seconds = time.process_time() - start - float(grid.client_seconds)
    (model,) = context.state.array_records[MAIN_PARAMS_RECORD].to_numpy_ndarrays()
    if not np.allclose(model, STEP, atol=1e-3):
        raise RuntimeError("Flower's round did not give the mean")
    return seconds
