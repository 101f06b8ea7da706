"""Tests the strategies inside Flower's own round loops."""

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, Error, Message, MetricRecord, RecordDict
from flwr.common import Code, FitRes, Status, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server import Server, SimpleClientManager
from flwr.supercore.task_identity import TaskIdentity

import fedagg

START = np.zeros(2, np.float32)


def stepping(step):
    return lambda model: model + np.float32(step)


def crashing(model):
    raise RuntimeError("out of memory")


def run_legacy(clients, rounds, start, **settings):
    class Proxy:
        def __init__(self, cid, train):
            self.cid, self.train = str(cid), train

        def fit(self, ins, timeout, group_id):
            update = self.train(parameters_to_ndarrays(ins.parameters)[0])
            return FitRes(Status(Code.OK, ""), ndarrays_to_parameters([update]), 10, {"one": 1})

    manager = SimpleClientManager()
    for cid, train in enumerate(clients, 10):
        manager.register(Proxy(cid, train))
    strategy = fedagg.flower.LegacyFedAgg(
        initial_parameters=ndarrays_to_parameters([start]),
        fraction_evaluate=0,
        min_evaluate_clients=0,
        fit_metrics_aggregation_fn=lambda metrics: {"count": len(metrics)},
        **settings,
    )
    server = Server(client_manager=manager, strategy=strategy)
    server.fit(rounds, timeout=None)
    return parameters_to_ndarrays(server.parameters)[0], strategy.report


def run_message(clients, rounds, start, **settings):
    trainers = dict(enumerate(clients, 10))

    def reply(message):
        try:
            update = trainers[message.metadata.dst_node_id](message.content["arrays"]["w"].numpy())
        except RuntimeError as error:
            return Message(Error(1, str(error)), reply_to=message)
        content = {
            "arrays": ArrayRecord({"w": Array(update)}),
            "metrics": MetricRecord({"num-examples": 10}),
        }
        return Message(RecordDict(content), reply_to=message)

    class Grid:
        def get_node_ids(self):
            return list(trainers)

        def send_and_receive(self, messages, timeout):
            return [reply(message) for message in messages]

    TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1
    strategy = fedagg.flower.FedAgg(fraction_evaluate=0, **settings)
    result = strategy.start(Grid(), ArrayRecord({"w": Array(start)}), num_rounds=rounds)
    return result.arrays["w"].numpy() if result.arrays else start, strategy.report


@pytest.fixture(params=[run_legacy, run_message])
def run(request):
    return request.param


def test_attackers_and_broken_clients_cost_only_themselves(run):
    honest = [stepping(step) for step in (1, 2, 3, 2)]
    broken = [
        stepping(1e30),
        stepping(np.nan),
        lambda model: model[:1],
        lambda model: model.astype(int),
        crashing,
    ]
    model, report = run(honest + broken, 3, START, rule="multi-krum", byzantine=1)
    np.testing.assert_array_equal(model, START + 6, strict=True)
    assert report.accepted == ["10", "11", "12", "13", "14"]
    assert report.kept == ["11", "13", "10", "12"]
    assert max(report.scores, key=report.scores.get) == "14"
    assert "NaN" in report.rejected["15"]
    assert "expected float32 (2,), got float32 (1,)" in report.rejected["16"]
    assert "got int64" in report.rejected["17"]


def test_too_few_usable_updates_leave_the_model_alone(run, caplog):
    model, report = run([stepping(1)] * 4 + [stepping(np.inf)], 1, START, rule="krum", byzantine=1)
    assert (model.tolist(), report.accepted) == ([0, 0], [])
    assert "needs 5 updates, got 4" in caplog.text


def test_clipping_and_the_optimizer_start_from_the_model_that_was_sent(run):
    clients = [lambda model: (model + np.array([30, 40])).astype(np.float32)] * 2
    model, _ = run(
        clients,
        2,
        np.full(2, 100.0),
        pre=["clip"],
        options={"max_norm": 5},
        optimizer="fedavgm",
        optimizer_options={"momentum": 0.5},
    )
    np.testing.assert_allclose(model, [107.5, 110], rtol=1e-6)


def test_metrics_that_cannot_be_aggregated_do_not_cost_the_model(caplog):
    model, _ = run_message([stepping(1)] * 2, 1, START, train_metrics_aggr_fn=lambda *_: 1 / 0)
    assert model.tolist() == [1, 1]
    assert "metrics could not be aggregated" in caplog.text


def test_bad_settings_fail_at_once():
    for strategy in (fedagg.flower.FedAgg, fedagg.flower.LegacyFedAgg):
        with pytest.raises(ValueError, match="needs byzantine"):
            strategy(rule="krum")
