"""Simulated clients in PyTorch and Keras."""

import json
import os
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


KERAS = """
import json, fedagg, keras, numpy as np, tensorflow as tf

class Client:
    def __init__(self, index):
        self.model = keras.Sequential([keras.Input((64,)), keras.layers.Dropout(0.5)])
        self.data = tf.data.Dataset.range(20).shuffle(20)

    def fit(self, model, config):
        mask = np.asarray(self.model(np.ones((1, 64)), training=True))
        return model, 1, {"mask": str(mask), "order": str([int(i) for i in self.data])}

runs = [fedagg.simulate(Client, 1, rounds=3, initial_model=[np.zeros(1)]) for _ in range(2)]
print(json.dumps([[r["fit"]["clients"]["0"]["metrics"] for r in run.rounds] for run in runs]))
"""


@pytest.mark.parametrize("backend", ["jax", "tensorflow"])
def test_keras_gets_new_dropout_and_a_new_order_in_each_round_and_repeats(backend):
    env = os.environ | {"KERAS_BACKEND": backend}
    first, second = json.loads(subprocess.check_output([sys.executable, "-c", KERAS], env=env))
    assert first == second
    assert len({each["mask"] for each in first}) == len({each["order"] for each in first}) == 3
