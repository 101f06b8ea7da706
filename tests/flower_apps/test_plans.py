"""`--flower-app` with SDK clients. The expected models come from Flower's own strategies."""

import hashlib
import importlib
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from fleet_node import LOSSES
from harness import DEADLINE
from harness import fedagg as run_fedagg
from safetensors.numpy import save_file
from toy_apps import (
    LEGACY_GAIN,
    legacy_app,
    legacy_model_in_flower,
    message_app,
    result_in_flower,
    sdk_client,
)

import fedagg
from fedagg.flower._agent.site import node_properties
from fedagg.flower._project import Project

SITES = 7
OWN_AGGREGATION = """
class Mine(FedAvg):
    def aggregate_train(self, server_round, replies):
        return super().aggregate_train(server_round, list(replies)[:1])
"""


@pytest.mark.parametrize(
    "strategy",
    [
        "FedAvg()",
        "FedProx(proximal_mu=0.25)",
        "FedAvgM(server_learning_rate=0.8, server_momentum=0.5)",
        "FedAvgM()",
        "FedAdam(eta=0.3, beta_1=0.5, beta_2=0.8, tau=0.01)",
        "FedYogi(eta=0.3, beta_2=0.8)",
        "FedAdagrad(eta=0.3, tau=0.1)",
        "FedMedian()",
        "FedTrimmedAvg(beta=0.3)",
        "Krum()",
        "Krum(num_malicious_nodes=2)",
        "MultiKrum(num_malicious_nodes=1, num_nodes_to_select=3)",
        "type('Loud', (FedAvg,), {'summary': lambda self: None})()",
        "__import__('fedagg').flower.FedAgg(rule='meamed', byzantine=1, pre='nnm')",
    ],
)
def test_a_strategy_gives_the_model_that_it_gives_in_flower(
    federation, join, tmp_path, monkeypatch, strategy
):
    config = "train_config=ConfigRecord({'lr': 0.25, 'factors': [1, 2]})"
    app = message_app(tmp_path / "app", strategy, config)
    expected = result_in_flower(app, SITES, monkeypatch, rounds=3, note="ab")
    flags = [f"--min-clients={SITES}", "--run-config=rounds=3", "--run-config=note=ab"]
    server = federation.serve(f"--flower-app={app}", *flags)
    clients = join(app, server.address, SITES)
    assert server.wait() == 0
    assert [client.result() for client in clients] == [None] * SITES
    assert list(server.named_tensors()) == ["w", "b"]
    for name, array in server.named_tensors().items():
        np.testing.assert_allclose(array, expected.arrays[name].numpy(), rtol=1e-9)
    last = server.rounds()[-1]
    assert (last["round"], last["loss"]) == (3, None)
    assert last["metrics"] == pytest.approx(dict(expected.evaluate_metrics_clientapp[3]))


def test_the_strategy_names_the_records_and_samples_the_clients(federation, join, tmp_path):
    keys = "KEYS.update(weighted_by_key='n', arrayrecord_key='model', configrecord_key='settings')"
    strategy = "FedAvg(fraction_train=0.5, fraction_evaluate=0.3, min_available_nodes=7, **KEYS)"
    app = message_app(tmp_path / "app", strategy, before=keys)
    server = federation.serve(f"--flower-app={app}")
    join(app, server.address, SITES)
    assert server.wait() == 0
    counts = [(len(r["accepted"]), len(r["evaluate"]["clients"])) for r in server.rounds()]
    assert counts == [(3, 2), (3, 2)]
    summary = json.loads((server.path / "run.json").read_text())
    assert (summary["rounds"], summary["settings"]["min-clients"]) == (2, "7")


def test_flags_beat_the_plan(federation, join, tmp_path):
    app = message_app(tmp_path / "app", "FedAdam()", "train_config=ConfigRecord({'lr': 9.0})")
    model = {"w": np.full((2, 3), 5.0), "b": np.ones(4)}
    save_file(model, tmp_path / "first.safetensors", {"fedagg.order": '["w", "b"]'})
    flags = ["--rounds=1", "--optimizer=none", "--fit-config=lr=0.0", "--evaluate-every=0"]
    server = federation.serve(
        f"--flower-app={app}", f"--initial-model={tmp_path / 'first.safetensors'}", *flags
    )
    join(app, server.address)
    assert server.wait() == 0
    assert [record["evaluate"]["clients"] for record in server.rounds()] == [{}]
    np.testing.assert_array_equal(server.named_tensors()["w"], model["w"])


@pytest.mark.parametrize(
    ("strategy", "cause"),
    [
        ("Mine()", "strategy Mine: it has its own aggregate_train"),
        ("QFedAvg(0.1)", "no rule that does the same"),
        ("DifferentialPrivacyServerSideFixedClipping(FedAvg(), 1, 1, 2)", "NOT be private"),
        ("Bulyan(selection_rule=lambda *_: [])", "another way to select"),
        ("FedAvg(fraction_train=0)", "trains on no client"),
        ("grid.get_node_ids()", "it uses grid.get_node_ids itself"),
        ("FedAvg().start(grid, first_model(), 1, 9, {'server_round': 0})", "use another key"),
        ("1 / 0", "ZeroDivisionError (its text is only in the client's log)"),
    ],
)
def test_what_cannot_be_honoured_is_refused(federation, join, tmp_path, strategy, cause):
    app = message_app(tmp_path / "app", strategy, before=OWN_AGGREGATION)
    server = federation.serve(f"--flower-app={app}")
    clients = join(app, server.address)
    assert server.wait() == 1
    assert cause in server.log()
    assert not (server.path / "model.safetensors").exists()
    assert isinstance(clients[0].exception(), fedagg.RunFailedError)


def test_clients_on_threads_can_make_their_plans_at_the_same_time(tmp_path):
    app = message_app(tmp_path / "app", "time.sleep(0.2) or FedAvg()", before="import time")
    clients = [fedagg.flower.AppClient(app) for _ in range(2)]
    with ThreadPoolExecutor(2) as threads:
        plans = list(threads.map(fedagg.flower.AppClient.plan, clients))
    assert [json.loads(plan)["rule"] for plan in plans] == ["fedavg"] * 2


def test_a_rule_replaces_a_strategy_that_was_refused(federation, join, tmp_path):
    app = message_app(tmp_path / "app", "Mine()", "evaluate_fn=print", before=OWN_AGGREGATION)
    server = federation.serve(f"--flower-app={app}", "--rule=median")
    join(app, server.address, 3)
    assert server.wait() == 0
    assert [record["rule"] for record in server.rounds()] == ["median"] * 2
    assert "--rule replaces the app's Mine" in server.log()
    assert "evaluate_fn will not run" in server.log()


@pytest.mark.parametrize("base", ["FedAdam(eta=0.3)", "FedProx(proximal_mu=0.25)"])
def test_a_rule_keeps_the_rest_of_a_subclass(federation, join, tmp_path, monkeypatch, base):
    subclass = f"class Mine({base.split('(')[0]}): aggregate_evaluate = lambda *_: None"
    app = message_app(tmp_path / "app", "Mine(" + base.split("(")[1], before=subclass)
    expected = result_in_flower(app, 2, monkeypatch).arrays["w"].numpy()
    server = federation.serve(f"--flower-app={app}", "--rule=fedavg")
    join(app, server.address)
    assert server.wait() == 0
    np.testing.assert_allclose(server.named_tensors()["w"], expected, rtol=1e-9)


@pytest.mark.parametrize(("metrics", "loss"), LOSSES)
def test_the_loss_is_found_as_for_a_supernode(federation, join, tmp_path, metrics, loss):
    evaluate = f"""
client._registered_funcs["evaluate.default"] = lambda message, _: Message(
    RecordDict({{"m": MetricRecord({metrics | {"num-examples": 1}})}}), reply_to=message)
"""
    app = message_app(tmp_path / "app", before=evaluate)
    server = federation.serve(f"--flower-app={app}", "--rounds=1")
    join(app, server.address)
    assert server.wait() == 0
    assert (server.rounds()[0]["loss"], server.rounds()[0]["metrics"]) == (loss, metrics)


@pytest.mark.parametrize(
    ("strategy", "first"),
    [("dict()", 10), ("dict(initial_parameters=ndarrays_to_parameters([np.ones(3)]))", 1)],
)
def test_an_app_of_client_fn(federation, join, tmp_path, strategy, first):
    app = legacy_app(tmp_path / "app", strategy)
    server = federation.serve(f"--flower-app={app}")
    join(app, server.address)
    assert server.wait() == 0
    assert server.model()[0] == pytest.approx([first + LEGACY_GAIN] * 3)
    assert server.rounds()[1]["loss"] == pytest.approx(first + LEGACY_GAIN)


RANDOM_STEPS = """
def fit(self, parameters, config):
    step = np.random.default_rng([self.site, int(config["lr"])]).normal(1, 1, 3)
    return [parameters[0] + step + config.get("proximal_mu", 0)], self.site + 1, {}
Site.fit = fit
OPTIONS["initial_parameters"] = ndarrays_to_parameters([np.ones(3)])
"""


@pytest.mark.parametrize(
    ("strategy", "options"),
    [
        ("FedProx", "proximal_mu=0.25"),
        ("FedAvgM", "server_learning_rate=0.8, server_momentum=0.5"),
        ("FedAdam", "eta=0.3, beta_1=0.5, beta_2=0.8, tau=0.01"),
        ("FedYogi", ""),
        ("FedAdagrad", ""),
        ("FedMedian", ""),
        ("FedTrimmedAvg", ""),
        ("Krum", "num_malicious_clients=1"),
        ("Krum", "num_malicious_clients=1, num_clients_to_keep=3"),
        ("Bulyan", "num_malicious_clients=1, to_keep=0"),
    ],
)
def test_a_legacy_strategy_gives_the_model_that_it_gives_in_flower(
    federation, join, tmp_path, monkeypatch, strategy, options
):
    app = legacy_app(tmp_path / "app", f"dict({options})", f"STRATEGY = {strategy}{RANDOM_STEPS}")
    expected = legacy_model_in_flower(app, SITES, monkeypatch)
    server = federation.serve(f"--flower-app={app}", f"--min-clients={SITES}")
    join(app, server.address, SITES)
    assert server.wait() == 0
    np.testing.assert_allclose(server.model(), expected, rtol=1e-9)


def test_the_command_runs_a_fab_and_reports_the_site(federation, tmp_path):
    app = message_app(tmp_path / "app")
    subprocess.run(["flwr", "build", "--app", app], cwd=tmp_path, check=True)
    (fab,) = tmp_path.glob("*.fab")
    flags = ["--require=tier >= 2 and cpu_cores > 0", "--class=n=region == 'north-1'"]
    flags += ["--rank-by=max-tokens", "--node-properties=floor,api-key,db,dsn,pin,hub,tokens"]
    server = federation.serve(f"--flower-app={fab}", *flags)
    named = 'name="a" partition-id=0 tier=2 region="north-1" max-tokens=9 floor=3'
    secrets = 'api-key="0042" db="postgres://me:0042@host" dsn="user=a password=x0042"'
    secrets += ' pin=770042 hub="hf_abcdefghijklmnopqrstuvwxyz0042" tokens="abc"'
    secrets += ' login="hunter2" door=4711'
    with (
        sdk_client(fab, server.address, f"{named} {secrets}") as a,
        sdk_client(app, server.address, "partition-id=1 tier=1", "--name=b", "--own-code") as b,
    ):
        assert (server.wait(), a.wait(DEADLINE), b.wait(DEADLINE)) == (0, 0, 0)
    assert [record["accepted"] for record in server.rounds()] == [["a"], ["a"]]
    properties = server.fleet()["clients"]["a"]["properties"]
    assert not {"api-key", "db", "dsn", "pin", "hub", "tokens", "login", "door"} & properties.keys()
    assert [properties[key] for key in ("max-tokens", "region", "floor")] == [9, "north-1", 3]


def edited_copy(app, name, old, new):
    copy = shutil.copytree(app, app.with_name("copy"))
    (copy / name).write_bytes((app / name).read_text().replace(old, new).encode())
    return copy


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("toy.py", "0.5", "0.6", "differs from the server's in toy.py:"),
        ("pyproject.toml", "toy:server", "toy:client", "server's in pyproject.toml:"),
        ("pyproject.toml", "1.0.0", "0.9.0", "has the app tests/toy 0.9.0, not tests/toy 1.0.0"),
    ],
)
def test_a_site_with_another_app_leaves_and_does_not_count(
    federation, join, tmp_path, name, old, new, cause
):
    app = message_app(tmp_path / "app")
    for index in range(200):  # These come before toy.py in the server's list.
        (app / f"a_module_with_a_long_name_{index}.py").touch()
    server = federation.serve(f"--flower-app={app}")
    arguments = [edited_copy(app, name, old, new), f"--server={server.address}"]
    other = run_fedagg("-m", "fedagg.flower", *arguments, program=sys.executable)
    assert (other.returncode, cause in other.stderr) == (2, True), other.stderr
    join(app, server.address)
    assert server.wait() == 0
    assert [record["accepted"] for record in server.rounds()] == [["n0", "n1"]] * 2


@pytest.mark.parametrize(
    ("name", "old", "new", "own_code"),
    [("toy.py", "\n", "\r\n", False), ("data.py", "1", "2", True)],
)
def test_what_may_differ_at_a_site(federation, join, tmp_path, caplog, name, old, new, own_code):
    app = message_app(tmp_path / "app")
    (app / "data.py").write_text("SIZE = 1")
    server = federation.serve(f"--flower-app={app}")
    join(edited_copy(app, name, old, new), server.address, own_code=own_code)
    assert server.wait() == 0
    assert (f"differs from the server's in {name}" in caplog.text) == own_code


def test_sites_with_another_server_app_give_no_plan_and_no_model(federation, join, tmp_path):
    app = message_app(tmp_path / "app", "FedAdam()")
    other = message_app(
        tmp_path / "other", before="first_model = lambda: ArrayRecord([np.ones(1)])"
    )
    server = federation.serve(f"--flower-app={app}", "--min-clients=3")
    join(other, server.address, own_code=True)
    with sdk_client(app, server.address, "partition-id=2", "--name=z"):
        assert server.wait() == 0
    assert "the app's FedAdam runs as" in server.log()
    assert [len(record["accepted"]) for record in server.rounds()] == [3, 3]
    assert list(server.named_tensors()) == ["w", "b"]


@pytest.mark.parametrize("is_made_again", [False, True])
def test_a_site_that_imported_the_app_before_an_edit_leaves(federation, tmp_path, is_made_again):
    app = message_app(tmp_path / "app")
    client = fedagg.flower.AppClient(app, {"partition-id": 0})
    message_app(app, "FedAdam()")
    if is_made_again:
        client = fedagg.flower.AppClient(app, {"partition-id": 0})
    server = federation.serve(f"--flower-app={app}", "--min-clients=1")
    with pytest.raises(ValueError, match=r"differs from the server's in toy\.py"):
        fedagg.start_client(server.address, client)


def test_a_site_says_what_it_withholds(caplog):
    config = {"name": "https://me:0042@host", "zone": "a/b", "floor": 1, "urls": ["a://b"]}
    assert node_properties(config, {"node_keys": "zone\nfloor\nurls"}) == {"floor": 1}
    assert [record.args for record in caplog.records] == [("name",), ("zone",), ("urls",)]


@pytest.mark.parametrize("name", ["../outside.py", "ABSOLUTE", "private.txt"])
def test_a_server_cannot_check_guesses_about_other_files(tmp_path, name):
    app = message_app(tmp_path / "app")
    for path in (tmp_path / "outside.py", app / "private.txt", app / "inside.py"):
        path.write_bytes(b"")
    name = name.replace("ABSOLUTE", str(tmp_path / "outside.py"))
    empty = hashlib.sha256(b"").hexdigest()[:8]
    settings = {"serverapp": "toy:server", "clientapp": "toy:client"}
    settings["sources"] = f"{empty} inside.py\n{empty} {name}\n"
    assert Project(app).files_unlike(settings) == [name]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["nowhere"], "not a Flower app's folder"), ([".", "--node-config=a=b"], "write it like")],
)
def test_the_command_names_a_mistake(arguments, cause):
    run = run_fedagg(
        "-m", "fedagg.flower", "--server=127.0.0.1:1", *arguments, program=sys.executable
    )
    assert (run.returncode, cause in run.stderr) == (2, True), run.stderr


def test_a_bare_client_app_joins_a_server_that_has_no_app(federation, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(legacy_app(tmp_path / "app"))
    toy = importlib.import_module("toy")
    monkeypatch.setattr(toy, "Site", lambda context, site=toy.Site: site(with_partition(context)))
    server = federation.serve("--min-clients=1", "--rounds=2", "--fit-config=lr=1.0")
    fedagg.start_client(server.address, toy.client)
    assert server.wait() == 0
    assert server.model()[0].tolist() == [13] * 3


def with_partition(context):
    context.node_config["partition-id"] = 0
    return context


def test_a_simulation_takes_an_app_and_keeps_its_state(tmp_path, monkeypatch):
    app = message_app(tmp_path / "app")
    expected = result_in_flower(app, 3, monkeypatch, rounds=3)
    keywords = {"clients": 3, "workers": 1, "out": tmp_path / "run", "progress": False}
    keywords["initial_model"] = {"w": np.zeros((2, 3)), "b": np.ones(4)}
    for rounds in (2, 3):
        run = fedagg.simulate(
            lambda i: fedagg.flower.AppClient(app, {"partition-id": i}), rounds=rounds, **keywords
        )
    np.testing.assert_allclose(run.model["w"], expected.arrays["w"].numpy())


def test_a_simulation_selects_by_the_node_configuration(tmp_path):
    app = message_app(tmp_path / "app")
    run = fedagg.simulate(
        lambda i: fedagg.flower.AppClient(app, {"partition-id": i, "tier": i, "login": "hunter2"}),
        clients=3,
        rounds=1,
        require="tier > 0",
        initial_model={"w": np.zeros((2, 3)), "b": np.ones(4)},
        out=tmp_path / "run",
        progress=False,
    )
    assert len(run.rounds[0]["accepted"]) == 2
    assert "hunter2" not in (tmp_path / "run/clients.json").read_text()
