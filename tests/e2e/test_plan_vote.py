"""How the sites of a Flower app agree on its plan."""

import pytest
from fleet_node import plan, write_app
from fleet_server import Fleet
from harness import request, wait_for


@pytest.fixture
def fleet(federation, tmp_path):
    return Fleet(federation, tmp_path)


def vote(fleet, plans):
    """Starts a server that waits for one node for each plan. The first node is the strongest."""
    server = fleet.serve(f"--min-clients={len(plans)}")
    nodes = [fleet.node().introduce(f"n{i}", cpu_cores=99 - i) for i in range(len(plans))]
    for node, text in zip(nodes, plans, strict=True):
        node.give_plan(text)
    return server


def test_the_strongest_client_cannot_choose_the_rule_alone(fleet):
    server = vote(fleet, [plan()] * 2 + [plan(rule="median", byzantine=2)] * 3)
    server.wait_for_log("runs as median")
    assert "n0 gave another plan than n2" in server.log()


def test_a_client_that_joins_early_cannot_choose_the_rule_alone(fleet):
    server, robust = fleet.serve(), plan(rule="krum", byzantine=1, min_nodes=5)
    faulty, honest = fleet.node().introduce("a"), fleet.node().introduce("b")
    faulty.give_plan(plan())
    honest.give_plan(robust)
    server.wait_for_log("waiting for more clients, to agree")
    fleet.node().introduce("c").give_plan(robust)
    server.wait_for_log("runs as krum")


@pytest.mark.parametrize(
    ("source", "flags", "reason"),
    [
        ("strategy = MultiKrum(num_malicious_nodes=2)", [], "toy.py mentions Krum"),
        (
            "class Mine(FedAvg):\n  def aggregate_train(self): ...",
            [],
            "toy.py mentions aggregate_train",
        ),
        ("FedAvg", ["--run-config=note=FedMedian"], "the setting note mentions FedMedian"),
        ("from elsewhere import strategy", [], "the app's files name no strategy"),
    ],
)
def test_the_first_clients_cannot_remove_a_defence(fleet, source, flags, reason):
    write_app(fleet.app, source)
    server = fleet.serve(*flags)
    for node in [fleet.node().introduce(name) for name in "ab"]:
        node.give_plan(plan())
    assert server.wait() == 1
    assert f"{reason}, so the first clients" in server.log()
    assert "runs as" not in server.log()


def test_the_first_and_strongest_clients_cannot_remove_a_defence_as_a_minority(fleet):
    write_app(fleet.app, "strategy = FedMedian()")
    server = vote(fleet, [plan()] * 3 + [plan(rule="median")] * 4)
    server.wait_for_log("runs as median")


def test_half_of_the_clients_cannot_remove_a_defence(fleet):
    write_app(fleet.app, "strategy = FedMedian()")
    server = vote(fleet, [plan()] * 2 + [plan(rule="median")] * 2)
    assert server.wait() == 1
    assert "the 4 clients that were asked do not agree" in server.log()


@pytest.mark.parametrize("flags", [[], ["--rule=median"]])
@pytest.mark.parametrize("own", [{"lr": 100.0}, {"optimizer": "none"}])
def test_the_strongest_client_cannot_choose_the_config_alone(fleet, flags, own):
    config = {"lr": 0.5, "optimizer": "sgd"}
    server = fleet.serve("--min-clients=3", *flags)
    nodes = [fleet.node().introduce(name) for name in "abc"]
    for node, given in zip(nodes, [config | own, config, config], strict=True):
        node.give_plan(plan(train={"configs": [given]}))
    for node in nodes if flags else nodes[:1]:
        node.give_parameters()
    assert dict(nodes[1].expect("train")["config"]) == config | {"server-round": 1}
    assert "a gave another plan than b" in server.log()


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        ([plan(), plan(rounds=2)], "do not agree"),
        ([plan(rule="median", train={"configs": [{"lr": lr}]}) for lr in (1, 9)], "do not agree"),
        ([plan(), "[]"], "do not agree on the plan of the --flower-app (b: the plan is damaged"),
        (["[" * 99, plan(rounds=-1)], "no client gave the plan"),
        ([plan(rule="mode")] * 2, "unknown rule 'mode'"),
        ([plan(refusal="it has its own aggregate_train")] * 2, "aggregate_train. To replace"),
    ],
)
def test_a_plan_that_cannot_be_followed_ends_the_run(fleet, texts, cause):
    server = fleet.serve("--min-clients=2")
    nodes = [fleet.node().introduce(name) for name in "ab"]
    for node, text in zip(nodes, texts, strict=True):
        node.give_plan(text)
    assert server.wait() == 1
    assert cause in server.log()
    assert not (server.path / "model.safetensors").exists()


def test_the_run_waits_for_the_nodes_that_the_plan_needs(fleet):
    server = fleet.serve("--http=127.0.0.1:0")
    for node in [fleet.node().introduce(name) for name in "ab"]:
        node.give_plan(plan(min_nodes=3, rounds=7))
    wait_for(lambda: "2 of 3 connected" in request(server.url + "api/status")[1])
    assert server.metrics()["planned_rounds"] == 7
