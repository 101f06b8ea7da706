"""Tests start_client against the real server."""

import json
import os
import re
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch
from flwr.client import Client, NumPyClient

import fedagg

PROGRAM = Path(os.environ["FEDAGG_BUILD"]) / "bin" / "fedagg"


class Server:
    def __init__(self, out, flags):
        self.out = out
        command = [PROGRAM, "serve", "--listen=127.0.0.1:0", "--min-clients=1", f"--out={out}"]
        self.process = subprocess.Popen([*command, *flags], stderr=subprocess.PIPE, text=True)
        found = (re.search(r"listening on (\S+)", line) for line in self.process.stderr)
        self.address = next(filter(None, found))[1]

    def rounds(self):
        self.process.wait(60)
        return list(map(json.loads, (self.out / "rounds.jsonl").read_text().splitlines()))


@pytest.fixture
def serve(tmp_path):
    servers = []
    yield lambda *flags: servers.append(Server(tmp_path / "run", flags)) or servers[-1]
    for server in servers:
        server.process.kill()
        server.process.communicate()


class Adder(NumPyClient):
    def __init__(self, step=1, **properties):
        self.step, self.properties, self.threads = step, properties, set()

    # Flower passes `config` by keyword to this method and the next.
    def get_properties(self, *, config):
        return self.properties

    def get_parameters(self, *, config):
        return [
            np.zeros((3, 2), ">f4").T,
            np.array(0),
            np.zeros(2, ml_dtypes.bfloat16),
            np.zeros((0, 4), np.float16),
        ]

    def fit(self, parameters, config):
        self.threads.add(threading.current_thread())
        for array in parameters:
            array += array.dtype.type(self.step)
        return parameters, np.int64(1), {"round": config["server_round"], "x": np.float32(0.5)}

    def evaluate(self, parameters, config):
        loss = float(parameters[1])
        parameters[1][...] = -99  # The next fit must not see this.
        return loss, 1, {"big": 2**64 - 1, "raw": b"\xff", "ok": np.bool_(True)}


def test_numpy_clients_run_unchanged(serve):
    server = serve("--rounds=2", "--min-clients=2")
    models, here = [], Adder(1, cpu_cores=999)
    with ThreadPoolExecutor() as pool:
        other = pool.submit(fedagg.start_client, server.address, Adder(3, name="b").to_client())
        fedagg.start_client(server.address, here, name="a", on_model=models.append)
        other.result()
    assert here.threads == {threading.main_thread()}
    assert [(m.round, m.is_final) for m in models] == [
        (0, False),
        (1, False),
        (2, False),
        (2, True),
    ]
    assert [(p.dtype.name, p.tolist()) for p in models[-1].parameters] == [
        ("float32", [[4] * 3] * 2),
        ("int64", 4),
        ("bfloat16", [4, 4]),
        ("float16", []),
    ]
    last = server.rounds()[-1]
    assert (last["accepted"], last["loss"], last["fit"]["metrics"]["x"]) == (["a", "b"], 4, 0.5)
    metrics = last["evaluate"]["clients"]["a"]["metrics"]
    assert metrics == {"big": 2**64 - 1, "raw": {"hex": "ff"}, "ok": True}
    properties = json.loads((server.out / "clients.json").read_text())["clients"]["a"]["properties"]
    assert properties["cpu_cores"] == 999
    assert properties["ram_bytes"] == fedagg.hardware_properties()["ram_bytes"]


def test_a_dict_names_the_tensors_and_evaluate_may_be_missing(serve):
    class Torch(NumPyClient):
        def get_parameters(self, config):
            return torch.nn.Linear(2, 1).to(torch.bfloat16).state_dict()

        def fit(self, parameters, config):
            return parameters, 1, {}

    server, models = serve("--rounds=1"), []
    fedagg.start_client(server.address, Torch(), on_model=models.append)
    assert models[-1].names == ["weight", "bias"]
    assert "not implemented" in server.rounds()[0]["evaluate"]["rejected"][0]["reason"]


def test_what_goes_wrong_in_user_code_fails_only_its_task(serve):
    faults = [
        (lambda _: 1 / 0, "ZeroDivisionError"),
        (lambda _: None, "it must return (parameters, num_examples, metrics)"),
        (lambda p: (p, 1.5, {}), "num_examples must be a whole number"),
        (lambda _: ([np.zeros(1, object)], 1, {}), "TypeError"),
        (lambda _: ([np.zeros(1, np.longdouble)], 1, {}), "float128 is not supported"),
    ]
    left = [fault for fault, _ in faults]

    class Faulty(Adder):
        def fit(self, parameters, config):
            return left.pop(0)(parameters) if left else super().fit(parameters, config)

    server = serve("--rounds=1", "--max-failed-rounds=9")
    fedagg.start_client(server.address, Faulty())
    *failed, good = server.rounds()
    assert good["status"] == "ok"
    for record, (_, reason) in zip(failed, faults, strict=True):
        assert reason in record["rejected"][0]["reason"]


def test_a_failed_run_raises(serve):
    class Broken(Adder):
        def fit(self, parameters, config):
            raise OSError

    with pytest.raises(fedagg.RunFailedError, match="round 1 failed 3 times"):
        fedagg.start_client(serve().address, Broken())


def test_a_failing_on_model_costs_no_task_and_raises_for_the_final_model(serve):
    server = serve("--rounds=1")
    with pytest.raises(ZeroDivisionError):
        fedagg.start_client(server.address, Adder(), on_model=lambda _: 1 / 0)
    assert [(record["status"], record["loss"]) for record in server.rounds()] == [("ok", 1)]


@pytest.mark.parametrize("clients", [1, 2])
def test_ctrl_c_leaves_at_once_whether_training_or_waiting(serve, clients):
    class Interrupted(Adder):
        def fit(self, parameters, config):
            raise KeyboardInterrupt

    server = serve(f"--min-clients={clients}")
    if clients == 2:
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores SIGINT.
        threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        fedagg.start_client(server.address, Interrupted())
    assert any("said goodbye" in line for line in server.process.stderr)


def test_a_token_may_be_an_argument_or_a_property(serve, tmp_path):
    command = [PROGRAM, "certs", "--out", tmp_path, "--tokens=a"]
    token = subprocess.check_output(command, text=True).split()[1]
    server = serve("--rounds=1", f"--certs={tmp_path}")
    with pytest.raises(fedagg.TurnedAwayError, match="unknown or revoked"):
        fedagg.start_client(server.address, Adder(), ca=tmp_path / "ca.pem", token="guess")
    fedagg.start_client(server.address, Adder(fedagg_token=token), ca=tmp_path / "ca.pem")
    assert server.rounds()[0]["accepted"] == ["a"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"server": "nowhere"}, "is not an address"),
        ({"client": Adder}, "expected a NumPyClient"),
        ({"client": Client()}, "expected a NumPyClient"),
        ({"name": 3}, "name must be a string"),
        ({"ca": b"-----BEGIN secret"}, "not by its contents$"),
        ({"connect_timeout": 0}, "positive number"),
        ({"ca": "absent.pem"}, "cannot open absent.pem"),
    ],
)
def test_bad_arguments_are_value_errors(serve, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        fedagg.start_client(**{"server": serve().address, "client": Adder(), **arguments})
