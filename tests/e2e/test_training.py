"""Runs with unmodified, well-behaved Flower clients."""

import json
import time

import numpy as np
import pytest
from flwr.client import NumPyClient
from flwr.server.strategy import aggregate as flower
from harness import Constant, exit_codes, fedagg, floats
from safetensors.numpy import save_file

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
SHAPES = [(), (3,), (0, 3), (2, 3, 4)]


def assert_same(actual, expected):
    assert len(actual) == len(expected)
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def ramps(offset):
    return [
        np.asarray(np.arange(np.prod(shape)).reshape(shape) + offset, dtype)
        for dtype in ["float16", "float32", "float64", *INTEGERS]
        for shape in SHAPES
    ]


class ChecksWhatItGets(Constant):
    def evaluate(self, parameters, config):
        assert_same(parameters, [*ramps(25), np.array([True, False])])
        return 0.0, 1, {}


def test_every_dtype_and_shape_in_any_byte_or_memory_order(federation):
    swapped = [np.asarray(t, t.dtype.newbyteorder(">"), order="F") for t in ramps(30)]
    server = federation.run(
        [
            ChecksWhatItGets("a", [*ramps(10), np.array([False, True])], examples=40_000),
            ChecksWhatItGets("b", [*swapped, np.array([True, False])], examples=120_000),
        ]
    )
    assert_same(server.model(), [*ramps(25), np.array([True, False])])
    assert server.rounds()[0]["evaluate"]["rejected"] == []


@pytest.mark.parametrize(
    ("rule", "oracle"),
    [
        ("fedavg", flower.aggregate),
        ("median", flower.aggregate_median),
        ("trimmed-mean", lambda results: flower.aggregate_trimmed_avg(results, 0.2)),
        ("krum", lambda results: flower.aggregate_krum(results, 1, 0)),
        ("multi-krum", lambda results: flower.aggregate_krum([(t, 1) for t, _ in results], 1, 5)),
    ],
)
def test_rules_agree_with_flowers_own(federation, rule, oracle):
    random = np.random.default_rng(0)
    results = [([random.normal(size=(40, 9)), random.normal(size=9)], 10 + i) for i in range(6)]
    clients = [Constant(str(i), *result) for i, result in enumerate(results)]
    server = federation.run(clients, f"--rule={rule}", "--byzantine=1")

    for ours, theirs in zip(server.model(), oracle(results), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-14)
    assert server.rounds()[0]["rule"] == rule


class Stepper(Constant):
    """A client that adds its tensors to the model, and returns its fit config as metrics."""

    def fit(self, parameters, config):
        return [p + t for p, t in zip(parameters, self.tensors, strict=True)], 1, dict(config)


def test_a_cohort_of_some_and_the_same_one_for_the_same_seed(federation):
    def run(names, seed):
        clients = [Stepper(name, [floats(1)]) for name in names]
        return federation.run(clients, "--rounds=6", "--clients-per-round=2", f"--seed={seed}")

    def cohorts(server):
        return [record["selected"] for record in server.rounds()]

    server = run("abcd", 1)
    assert_same(server.model(), [floats(6)])
    for number, record in enumerate(server.rounds(), 1):
        assert len(record["selected"]) == 2
        told = {name: fit["metrics"] for name, fit in record["fit"]["clients"].items()}
        assert told == {name: {"server_round": number} for name in record["selected"]}
    assert server.output().count("updates 2/2") == 6
    assert cohorts(server) == cohorts(run("dcba", 1)) != cohorts(run("abcd", 2))


def test_a_flag_beats_the_file_and_fit_values_keep_their_types(federation, tmp_path):
    (tmp_path / "run.yaml").write_text(
        "rounds: 9\nevaluate_every: 0\nfit-config: {lr: 1e-3, epochs: 9, tag: '7', fast: true}\n"
    )
    server = federation.run(
        [Stepper("a", [floats(1)])], f"--config={tmp_path / 'run.yaml'}", "--fit-config=epochs=2"
    )
    (record,) = server.rounds()
    assert json.dumps(record["fit"]["clients"]["a"]["metrics"]) == json.dumps(
        {"epochs": 2, "fast": True, "lr": 0.001, "server_round": 1, "tag": "7"}
    )
    assert record["evaluate"] == {"clients": {}, "rejected": []}


@pytest.mark.parametrize(
    ("encoding", "newline", "end"),
    [("utf-8", "\n", "\n"), ("utf-8-sig", "\r\n", ""), ("utf-16", "\r\n", "\r\n")],
)
def test_the_file_reads_the_same_however_it_was_saved(federation, tmp_path, encoding, newline, end):
    folder = tmp_path / "données d'été"
    folder.mkdir()
    save_file({"0": floats(5)}, folder / "départ.safetensors")
    lines = [
        "evaluate_every: 0  # Première ligne",
        f'initial_model: "{folder}/départ.safetensors"',
        "require: >",
        '  name == "Zoë"',
        "fit_config:",
        "  époques: 2",
        "  café: crème",
    ]
    (folder / "réglages.yaml").write_bytes((newline.join(lines) + end).encode(encoding))
    clients = [Stepper("Zoë", [floats(1)]), Stepper("Zoe", [floats(100)])]
    server = federation.run(clients, f"--config={folder}/réglages.yaml", env={"LC_ALL": "C"})
    assert server.model() == [6]
    metrics = server.rounds()[0]["fit"]["clients"]["Zoë"]["metrics"]
    assert metrics == {"époques": 2, "café": "crème", "server_round": 1}


class Evaluator(Constant):
    def __init__(self, name, *evaluation):
        super().__init__(name, [floats(1)])
        self.evaluation = evaluation

    def evaluate(self, parameters, config):
        return self.evaluation


def test_evaluation_is_weighted_and_keeps_the_raw_values(federation):
    server = federation.run(
        [
            Evaluator("a", 4.0, 10, {"accuracy": 0.5, "site": "north", "only": 2**64 - 1}),
            Evaluator("b", 2.0, 30, {"accuracy": 1.0}),
            Evaluator("c", float("nan"), 99, {"accuracy": 0.0}),
            Constant("d", [floats(1)]),
        ]
    )
    (record,) = server.rounds()
    assert record["loss"] == 2.5
    assert record["metrics"] == {"accuracy": 0.875, "only": 2.0**64}
    raw = record["evaluate"]["clients"]["a"]["metrics"]
    assert raw == {"accuracy": 0.5, "site": "north", "only": 2**64 - 1}
    assert [entry["client"] for entry in record["evaluate"]["rejected"]] == ["c", "d"]
    assert "loss 2.5000  accuracy 0.8750" in server.output()


class Bare(NumPyClient):
    def fit(self, parameters, config):
        return parameters, 1, {}


class Offers(Constant, Bare):
    fit = Bare.fit

    def get_parameters(self, config):
        return self.tensors


def test_the_strongest_client_with_usable_parameters_gives_them(federation):
    server = federation.serve("--rounds=1", "--min-clients=5", "--properties-timeout=2s")
    processes = [federation.flower(server, Bare())]
    server.wait_for_log("get_properties is not implemented")
    for name, tensors, vram in [("2GB", [floats(2)], 2), ("8GB", [floats(8)], 8), ("9GB", [], 9)]:
        processes.append(
            federation.flower(server, Offers(name, tensors, vram_free_bytes=vram << 30))
        )
        server.wait_for_log(f"{name} joined")
    silent = federation.peer(server)
    assert exit_codes(processes) == [0] * 4
    silent.close()

    assert server.wait() == 0
    assert server.fleet()["initial_parameters_from"] == "8GB"
    assert server.fleet()["clients"]["2GB"]["properties"]["vram_free_bytes"] == 2 << 30
    assert_same(server.model(), [floats(8)])
    table = [line.split()[0] for line in server.output().splitlines()[:6]]
    assert table == ["CLIENT", "9GB", "8GB", "2GB", "unnamed-1", "unnamed-5"]


def test_an_initial_model_keeps_its_names_and_order(federation, tmp_path):
    tensors = {"z.weight": floats(1, 2), "a.count": np.array(7), "m.bias": floats(3, 4)}
    path = tmp_path / "start.safetensors"
    save_file(tensors, path, metadata={"fedagg.order": json.dumps(list(tensors))})
    step = [floats(10, 10), np.array(1), floats(0, 0)]
    first = federation.run([Stepper("a", step)], f"--initial-model={path}")
    assert first.fleet()["initial_parameters_from"] is None
    second = federation.run([Stepper("a", step)], f"--initial-model={first.path}/model.safetensors")
    assert list(second.named_tensors()) == list(tensors)
    assert_same(second.model(), [floats(21, 22), np.array(9), floats(3, 4)])


class Slow(Constant):
    def fit(self, parameters, config):
        time.sleep(7)
        return super().fit(parameters, config)


def test_training_may_outlast_the_keepalive_many_times(federation):
    server = federation.run([Slow("a", [floats(1)])], "--keepalive=1s")
    assert server.rounds()[0]["accepted"] == ["a"]


@pytest.mark.heavy
def test_so_may_the_training_of_our_own_client(federation):
    server = federation.serve(
        "--rounds=1", "--min-clients=1", "--keepalive=1s", "--fit-config=epochs=25", "--quorum=1"
    )
    assert fedagg("client", "--server", server.address).returncode == 0
    assert server.wait() == 0


def test_hostile_text_stays_text_and_a_token_goes_nowhere(federation):
    name = '<b>"../x"</b>\n\x1b[2Jround 9/9'
    client = Evaluator(name, 1.0, 1, {name: 1.0, "text": name, "fedagg_token": "s3cret"})
    client.properties.update(gpu_name=name, fedagg_token="s3cret")
    server = federation.run([client])

    (record,) = server.rounds()
    assert record["accepted"] == [name]
    assert record["evaluate"]["clients"][name]["metrics"] == {name: 1.0, "text": name}
    assert server.fleet()["clients"][name]["properties"] == {"name": name, "gpu_name": name}
    assert len(server.output().splitlines()) == 3
    assert "\x1b" not in server.output() + server.log()
    files = sorted(path for path in server.path.parent.rglob("*") if path.is_file())
    assert {path.name for path in files} == {
        *("clients.json", "model.safetensors", "best.safetensors", "rounds.jsonl", "run.json"),
        *("000000.json", "000000.model.safetensors", "000001.json", "000001.model.safetensors"),
        *("audit.jsonl", "finished", "stderr", "stdout"),
    }
    assert not any(b"s3cret" in path.read_bytes() for path in files)
