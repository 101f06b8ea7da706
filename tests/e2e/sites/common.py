"""A client that trains on a tenth of Fashion-MNIST. Each framework supplies a learner for it.

A learner has these methods:
- weights() returns a dict, and set_weights(list) sets the weights.
- train(images, labels) trains.
- scores(images) returns log probabilities or logits.
- load(path) loads a file, and fails unless the file fits the model exactly.
"""

import gzip
import importlib
import json
from pathlib import Path

import numpy as np
from flwr.client import NumPyClient
from safetensors import safe_open

DATA = Path("/usr/share/datasets/fashion-mnist")
SITES, BATCH = 2, 50


def examples(part, rows):
    def values(name, header):
        return np.frombuffer(gzip.decompress((DATA / name).read_bytes()), np.uint8, -1, header)

    images = values(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 784)[rows]
    labels = values(f"{part}-labels-idx1-ubyte.gz", 8)[rows]
    return images / np.float32(255), labels.astype(np.int64)


def batches(images, labels):
    return ((images[i : i + BATCH], labels[i : i + BATCH]) for i in range(0, len(labels), BATCH))


def learner_of(framework):
    return importlib.import_module(f"sites.with_{framework}").Learner()


def figures(learner, images, labels):
    scores = np.asarray(learner.scores(images), np.float64)
    losses = np.logaddexp.reduce(scores, axis=1) - scores[np.arange(len(labels)), labels]
    return float(losses.mean()), float((scores.argmax(1) == labels).mean())


def by_name(path, names, framework="numpy"):
    """Returns the file's tensors by name.

    Flower's stream carries no names, so tensors that came through it get `names` by position.
    """
    with safe_open(path, framework) as file:
        order = json.loads(file.metadata()["fedagg.order"])
        keys = names if order[0] == "0" else order
        return {key: file.get_tensor(name) for key, name in zip(keys, order, strict=True)}


def layout(arrays):
    return [(name, array.shape, array.dtype) for name, array in arrays.items()]


class Site(NumPyClient):
    """Site 0 has 2,000 examples, and site 1 twice as many. They share the test set."""

    def __init__(self, framework, index, named=False):
        self.framework, self.index, self.named = framework, index, named
        self.learner = None

    def get_properties(self, config):
        self.learner = self.learner or learner_of(self.framework)
        return {"name": f"site-{self.index}"}

    def get_parameters(self, config):
        weights = self.learner.weights()
        return weights if self.named else list(weights.values())

    def fit(self, parameters, config):
        images, labels = examples("train", slice(2000 * self.index, 2000 + 4000 * self.index))
        self.learner.set_weights(parameters)
        self.learner.train(images, labels)
        return self.get_parameters(config), len(labels), {}

    def evaluate(self, parameters, config):
        images, labels = examples("t10k", slice(self.index, None, SITES))
        self.learner.set_weights(parameters)
        loss, accuracy = figures(self.learner, images, labels)
        return loss, len(labels), {"accuracy": accuracy}


def score_saved_model(framework, path, results):
    learner = learner_of(framework)
    learner.load(path)
    results.put((list(learner.weights()), *figures(learner, *examples("t10k", slice(None)))))
