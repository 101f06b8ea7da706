"""Simulated clients in PyTorch and Keras."""

import json
import os
import re
import subprocess
import sys

import pytest
import torch

import fedagg
from fedagg._simulation import pickling


class TorchClient:
    def __init__(self, index):
        layers = torch.nn.Linear(200, 300), torch.nn.BatchNorm1d(300), torch.nn.Dropout()
        self.net = torch.nn.Sequential(*layers, torch.nn.Linear(300, 1))
        self.optimizer = torch.optim.SGD(self.net.parameters(), 0.002, momentum=0.5)
        inputs = torch.randn(64, 200)
        examples = torch.utils.data.TensorDataset(inputs, inputs[:, :1])
        generator = torch.Generator().manual_seed(index)
        self.batches = torch.utils.data.DataLoader(examples, 32, True, generator=generator)
        self.state = self.optimizer.state_dict()

    def get_parameters(self, config):
        return self.net.state_dict()

    def fit(self, model, config):
        self.net.load_state_dict({name: torch.from_numpy(array) for name, array in model.items()})
        self.optimizer.load_state_dict(self.state)
        for inputs, targets in self.batches:
            self.optimizer.zero_grad()
            (loss := torch.nn.functional.mse_loss(self.net(inputs), targets)).backward()
            self.optimizer.step()
        self.state = self.optimizer.state_dict()
        return self.net.state_dict(), 64, {"loss": loss.item(), "last": targets[-1].item()}


def test_pytorch_learns_and_gives_the_same_bytes_in_workers(caplog):
    before = torch.get_num_threads(), torch.get_rng_state().tolist()
    runs = [fedagg.simulate(TorchClient, 4, workers=n, named=True, rounds=20) for n in (None, 2)]
    assert (torch.get_num_threads(), torch.get_rng_state().tolist()) == before
    first, second = ([array.tobytes() for array in run.model.values()] for run in runs)
    assert first == second
    metrics = [record["fit"]["metrics"] for record in runs[0].rounds]
    assert metrics[-1]["loss"] < metrics[0]["loss"] / 2
    assert len({each["last"] for each in metrics}) == 20  # Each round has its own order of batches.
    assert caplog.text == ""


def test_an_optimiser_in_the_state_is_refused():
    class Mistaken(TorchClient):
        def fit(self, model, config):
            self.state = {"optimizer": torch.optim.Adam(self.net.parameters())}
            return model, 1, {}

    with pytest.raises(ValueError, match=r"keep optimizer\.state_dict\(\) there"):
        fedagg.simulate(Mistaken, 2, named=True)


def test_pytorch_resumes_with_its_momentum_and_its_order_of_batches(tmp_path):
    for rounds in (2, 4):
        resumed = fedagg.simulate(TorchClient, 2, named=True, rounds=rounds, out=tmp_path)
    whole = fedagg.simulate(TorchClient, 2, named=True, rounds=4)
    assert all((resumed.model[name] == array).all() for name, array in whole.model.items())


def test_the_generator_of_a_sampler_goes_on():
    class Sampling:
        def __init__(self, index):
            generator = torch.Generator().manual_seed(index)
            sampler = torch.utils.data.RandomSampler(range(99), generator=generator)
            self.loaders = {"train": torch.utils.data.DataLoader(range(99), 9, sampler=sampler)}

        def fit(self, model, config):
            return model, 1, {"batch": str(next(iter(self.loaders["train"])))}

    run = fedagg.simulate(Sampling, 1, rounds=3, initial_model=[torch.zeros(1)])
    kept = Sampling(0)
    assert [record["fit"]["clients"]["0"]["metrics"] for record in run.rounds] == [
        kept.fit(None, {})[2] for _ in range(3)
    ]


@pytest.mark.parametrize(
    ("momentum", "is_scheduled", "lost"),
    [(0, False, []), (0.9, False, ["self.optimizer"]), (0, True, ["self.scheduler"])],
)
def test_an_optimiser_gets_a_warning_if_it_loses_something(momentum, is_scheduled, lost, caplog):
    class Forgetful:
        def __init__(self, index):
            self.net = torch.nn.Linear(1, 1)
            self.optimizer = torch.optim.SGD(self.net.parameters(), 0.1, momentum)
            self.scheduler = is_scheduled and torch.optim.lr_scheduler.StepLR(self.optimizer, 1)

        def fit(self, model, config):
            self.net(torch.ones(1)).backward()
            self.optimizer.step()
            if self.scheduler:
                self.scheduler.step()
            return model, 1, {}

    fedagg.simulate(Forgetful, 1, rounds=1, initial_model=[torch.zeros(1)])
    assert re.findall(r"fit changes (\S+),", caplog.text) == lost


class PersonalHead:
    def __init__(self, keep, is_loaded=False):
        self.net = torch.nn.Sequential(torch.nn.Identity(), torch.nn.Linear(1, 1))
        torch.nn.init.zeros_(self.net[1].bias)
        self.state, self.is_loaded = keep(self.net[1]), is_loaded

    def get_parameters(self, config):
        return [torch.zeros(1)]

    def fit(self, model, config):
        if self.is_loaded:
            self.net[1].load_state_dict(self.state)
        self.net[1].bias.data += 1
        if self.is_loaded:
            self.state = self.net[1].state_dict()
        return model, 1, {"bias": self.net[1].bias.item()}


@pytest.mark.parametrize(
    "keep",
    [lambda head: {"head": head}, torch.nn.Linear.state_dict, lambda head: [*head.parameters()]],
)
@pytest.mark.parametrize("initial_model", [None, [torch.zeros(1)]])
def test_a_state_that_is_part_of_the_network_is_refused(keep, initial_model):
    with pytest.raises(ValueError, match=r"shares an object with self\.net"):
        fedagg.simulate(lambda i: PersonalHead(keep), 2, initial_model=initial_model)


def test_a_layer_that_fit_loads_and_stores_stays_with_its_client():
    run = fedagg.simulate(lambda i: PersonalHead(torch.nn.Linear.state_dict, True), 2, rounds=3)
    assert [record["fit"]["metrics"]["bias"] for record in run.rounds] == [1, 2, 3]


@pytest.mark.parametrize(
    "tensor",
    [
        torch.arange(1e6)[5:50:5],
        torch.rand(2, 3, 4, 5).to(memory_format=torch.channels_last),
        torch.tensor(1.5, dtype=torch.bfloat16),
        torch.tensor([7], dtype=torch.uint16),
        torch.tensor([1j]).conj(),
        torch.ones(0, 3, dtype=torch.bool),
        torch.nn.Parameter(torch.rand(2)),
    ],
)
def test_a_tensor_is_plain_data_and_takes_only_its_own_bytes(tensor):
    pickled = pickling.dumps(tensor)
    loaded = pickling.load_plain_data(pickled)
    for describe in (type, torch.Tensor.tolist, torch.Tensor.size, lambda t: t.clone().stride()):
        assert describe(loaded) == describe(tensor)
    assert (loaded.dtype, loaded.requires_grad) == (tensor.dtype, tensor.requires_grad)
    assert len(pickled) < tensor.nbytes + 500


KERAS = """
import json, fedagg, jax, keras, numpy as np, tensorflow as tf

def make_model():
    return keras.Sequential([keras.Input((64,)), keras.layers.Dropout(0.5)])

class Client:
    def __init__(self, index, shared=None):
        self.parts = {"model": shared or make_model()}
        self.data = tf.data.Dataset.range(20).shuffle(20)
        self.state = jax.random.key(index)

    def fit(self, model, config):
        mask = np.asarray(self.parts["model"](np.ones((1, 64)), training=True))
        self.state, key = jax.random.split(self.state)
        drawn = mask, [int(i) for i in self.data], jax.random.bits(key), keras.random.normal([2])
        return model, 1, dict(zip(["mask", "order", "key", "noise"], map(str, drawn)))

def simulate(make_client, rounds, out=None):
    run = fedagg.simulate(make_client, 2, rounds=rounds, out=out, initial_model=[np.zeros(1)])
    return [each["metrics"] for r in run.rounds for each in r["fit"]["clients"].values()]

simulate(Client, 2, "run")
shared = make_model()
runs = simulate(Client, 3), simulate(Client, 3, "run"), simulate(lambda i: Client(i, shared), 3)
print(json.dumps(runs))
"""


@pytest.mark.parametrize("backend", ["jax", "tensorflow"])
def test_keras_gets_new_dropout_and_a_new_order_in_each_task_and_resumes(backend, tmp_path):
    env = os.environ | {"KERAS_BACKEND": backend}
    output = subprocess.check_output([sys.executable, "-c", KERAS], env=env, cwd=tmp_path)
    whole, resumed, with_one_model = json.loads(output)
    assert resumed == whole
    for tasks in (whole, with_one_model):
        for name in ("mask", "order", "key", "noise"):
            assert len({each[name] for each in tasks}) == 6
