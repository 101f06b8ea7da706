"""Tests start_client with named tensors: dicts in any order, checkpoints, and tied weights."""

import json
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import fedagg


def vector(*values):
    return torch.tensor(values, dtype=torch.float32)


@pytest.fixture
def run(federation, tmp_path):
    """Runs two rounds. If `tensors` is given, the initial model is a file with those tensors."""

    def run(clients, tensors=None, *flags, ordered=False, status=0, **options):
        if tensors:
            metadata = {"fedagg.order": json.dumps(list(tensors))} if ordered else None
            save_file(tensors, tmp_path / "start.safetensors", metadata)
            flags += (f"--initial-model={tmp_path}/start.safetensors",)
        server = federation.serve("--rounds=2", f"--min-clients={len(clients)}", *flags)
        with ThreadPoolExecutor(len(clients)) as pool:
            for i, client in enumerate(clients):
                pool.submit(fedagg.start_client, server.address, client, name=str(i), **options)
            assert server.wait() == status
        return server

    return run


def result_of(server):
    tensors = load_file(server.path / "model.safetensors")
    return {name: tensor.float().tolist() for name, tensor in tensors.items()}


class Doubler:
    """Loads a list in the order of its own dict, and doubles each tensor once."""

    def __init__(self, state):
        self.state = state

    def get_parameters(self, config):
        return self.state

    def fit(self, parameters, config):
        arrays = parameters.values() if isinstance(parameters, dict) else parameters
        for tensor, array in zip(self.state.values(), arrays, strict=True):
            tensor.copy_(torch.tensor(array) * 2)
        return self.state, 1, {}


class ListDoubler(Doubler):
    def fit(self, parameters, config):
        return list(super().fit(parameters, config)[0].values()), 1, {}


@pytest.mark.parametrize("kind", [Doubler, ListDoubler])
def test_each_client_gets_the_model_in_the_order_of_its_own_dict(run, kind):
    clients = [kind({"a": vector(1), "b": vector(10)}), kind({"b": vector(0), "a": vector(0)})]
    assert result_of(run(clients)) == {"a": [4], "b": [40]}


@pytest.mark.parametrize("ordered", [False, True])
def test_layers_two_and_ten_of_an_alphabetical_file_are_not_swapped(run, ordered):
    class Numberer(Doubler):
        def fit(self, parameters, config):
            return [array + layer for layer, array in enumerate(parameters)], 1, {}

    client = Numberer({f"h.{i}.lora_A.default.weight": vector(0) for i in range(12)})
    start = dict(sorted((f"h.{i}.lora_A.weight", vector(100 * i)) for i in range(12)))
    server = run([client], start, ordered=ordered)
    assert result_of(server) == {f"h.{i}.lora_A.weight": [102 * i] for i in range(12)}


@pytest.mark.parametrize("named", [False, True])
def test_a_checkpoint_keeps_its_names_its_unused_tensors_and_one_copy_of_tied_weights(run, named):
    embedding, models = vector(0, 0), []
    state = {"base.embed": embedding, "base.norm.weight": vector(0), "head": embedding}
    start = {"embed": vector(1, 2), "norm.gamma": vector(3), "mask": vector(0, -np.inf)}
    server = run([Doubler(state)], start, named=named, on_model=models.append)
    assert result_of(server) == {"embed": [4, 8], "norm.gamma": [12], "mask": [0, -np.inf]}
    assert models[-1].names == list(state)
    assert models[-1].parameters["head" if named else 2].tolist() == [4, 8]


def test_a_client_with_only_a_fit_gets_a_checkpoint_by_name(run):
    class ByName:
        def fit(self, parameters, config):
            embedding = parameters["embed"] + 1
            return {"head": embedding.copy(), "embed": embedding}, 1, {}

    server = run([ByName()], {"embed": vector(1), "unused": vector(5)}, named=True)
    assert result_of(server) == {"embed": [3], "unused": [5]}


class Untying(Doubler):
    def fit(self, parameters, config):
        return [parameters[0], parameters[1], parameters[2] + 1], 1, {}


class Positional:
    def fit(self, parameters, config):
        return {"b": parameters[0] + 0.01, "a": parameters[1] + 0.01}, 1, {}


@pytest.mark.parametrize(
    ("client", "ordered", "cause"),
    [
        (Doubler({"a": vector(1), "b": vector(2), "new": vector(3)}), False, "no tensor 'new'"),
        (Doubler({"a": vector(0, 0), "b": vector(2), "new": vector(0, 0)}), False, "tensor 'new'"),
        (Doubler({"a": vector(1)}), True, "get_parameters returns no tensor 'b'"),
        (Untying({"a": vector(1), "b": vector(2), "c": vector(1)}), False, "differ after fit"),
        (Positional(), False, "must be matched by name"),
        (Positional(), True, "fit took the server's 'a' for its 'b'"),
    ],
)
def test_what_cannot_be_matched_fails_the_run_with_the_cause(run, client, ordered, cause):
    server = run([client], {"a": vector(1), "b": vector(2)}, ordered=ordered, status=1)
    assert cause in server.log().splitlines()[-1]


def test_a_dict_may_come_back_in_another_order(run):
    class Reversing:
        def fit(self, parameters, config):
            return {"b": parameters[1] + 0.25, "a": parameters[0] + 0.25}, 1, {}

    server = run([Reversing()], {"a": vector(1), "b": vector(2)}, ordered=True)
    assert result_of(server) == {"a": [1.5], "b": [2.5]}


def test_bfloat16_may_come_as_its_bits_and_float8_is_carried(run):
    class Bits:
        def fit(self, parameters, config):
            weight = (parameters["w"] * 2).astype(ml_dtypes.bfloat16).view(np.uint16)
            assert parameters["q"].dtype == ml_dtypes.float8_e5m2
            return {"w": weight, "q": parameters["q"]}, 1, {}

    start = {"w": vector(1.5).bfloat16(), "q": vector(0.5, -2).to(torch.float8_e5m2)}
    assert result_of(run([Bits(), Bits()], start, named=True)) == {"w": [6], "q": [0.5, -2]}


def test_lists_are_averaged_and_no_metric_costs_an_update(run):
    class ManyMetrics(Doubler):
        def fit(self, parameters, config):
            metrics = {
                "by_class": np.array([1, 2]) * self.factor,
                "huge": "x" * (2 << 20),
                "odd": {},
                "bad": "\ud800",
            }
            return parameters, 40.0 * self.factor, metrics

    clients = [ManyMetrics({"a": vector(1)}), ManyMetrics({"a": vector(1)})]
    clients[0].factor, clients[1].factor = 1, 3
    server = run(clients, None, "--fit-config=x=.nan")
    fit = server.rounds()[1]["fit"]
    assert fit["metrics"] == {"by_class": [2.5, 5]}
    assert fit["clients"]["0"]["num_examples"] == 40
    assert server.log().count("dropped 'huge'") == 2
