"""A model like the demo's in NumPy, and a client that trains it on Fashion-MNIST.

The model is a perceptron with 784 inputs, 128 hidden units and 10 outputs.
"""

from functools import cache
from typing import Any

import fashion_mnist
import numpy as np
from fashion_mnist import Examples
from numpy.typing import NDArray

Model = list[NDArray[Any]]

PIXELS, HIDDEN, CLASSES = 784, 128, 10
BATCH_SIZE = 32


@cache
def load() -> tuple[Examples, Examples]:
    """Returns the training and the test examples, with each image as one row."""
    train, test = fashion_mnist.load()
    return (train[0].reshape(-1, PIXELS), train[1]), (test[0].reshape(-1, PIXELS), test[1])


def untrained(seed: int = 0) -> Model:
    random = np.random.default_rng(seed)
    model: Model = []
    for inputs, outputs in ((PIXELS, HIDDEN), (HIDDEN, CLASSES)):
        bound = np.sqrt(6 / inputs)
        model.append(random.uniform(-bound, bound, (inputs, outputs)).astype(np.float32))
        model.append(np.zeros(outputs, np.float32))
    return model


def step(model: Model, images: NDArray[Any], labels: NDArray[Any], rate: float) -> NDArray[Any]:
    """Takes one step of gradient descent in place. Returns each example's loss before the step."""
    first, first_bias, second, second_bias = model
    hidden = np.maximum(images @ first + first_bias, 0)
    scores = hidden @ second + second_bias
    error = np.exp(scores - scores.max(axis=1, keepdims=True))
    error /= error.sum(axis=1, keepdims=True)
    rows = np.arange(len(labels))
    losses: NDArray[Any] = -np.log(error[rows, labels] + 1e-12)
    error[rows, labels] -= 1
    error *= rate / len(labels)
    hidden_error = (error @ second.T) * (hidden > 0)
    second -= hidden.T @ error
    second_bias -= error.sum(axis=0)
    first -= images.T @ hidden_error
    first_bias -= hidden_error.sum(axis=0)
    return losses


def is_correct(model: Model, images: NDArray[Any], labels: NDArray[Any]) -> NDArray[np.bool_]:
    scores = np.maximum(images @ model[0] + model[1], 0) @ model[2] + model[3]
    correct: NDArray[np.bool_] = scores.argmax(axis=1) == labels
    return correct


def accuracy(model: Model) -> float:
    return float(is_correct(model, *load()[1]).mean())


class Client:
    """Trains for one epoch on some rows of the training set, as the demo's clients do."""

    def __init__(self, rows: NDArray[np.intp], seed: int) -> None:
        self.rows = rows
        self.seed = seed

    def fit(self, model: Model, config: dict[str, Any]) -> tuple[Model, int, dict[str, Any]]:
        images, labels = load()[0]
        order = np.random.default_rng([self.seed, config["server_round"]]).permutation(self.rows)
        batches = (order[i : i + BATCH_SIZE] for i in range(0, len(order), BATCH_SIZE))
        losses = np.concatenate([step(model, images[rows], labels[rows], 0.1) for rows in batches])
        return model, len(order), {"train_loss_rms": float(np.sqrt(np.mean(losses**2)))}


def numbered_client(index: int) -> Client:
    """Returns a client with a thousandth of the training set."""
    return Client(np.arange(60) + index % 1000 * 60, seed=index)
