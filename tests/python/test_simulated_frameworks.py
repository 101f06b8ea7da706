"""Simulated clients in PyTorch and Keras."""

import json
import os
import re
import subprocess
import sys

import pytest
import torch

import fedagg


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


KERAS = """
import json, fedagg, keras, numpy as np, tensorflow as tf

def make_model():
    return keras.Sequential([keras.Input((64,)), keras.layers.Dropout(0.5)])

class Client:
    def __init__(self, index, shared=None):
        self.parts = {"model": shared or make_model()}
        self.data = tf.data.Dataset.range(20).shuffle(20)

    def fit(self, model, config):
        mask = np.asarray(self.parts["model"](np.ones((1, 64)), training=True))
        return model, 1, {"mask": str(mask), "order": str([int(i) for i in self.data])}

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
        assert len({each["mask"] for each in tasks}) == len({each["order"] for each in tasks}) == 6
