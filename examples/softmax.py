"""Softmax regression in NumPy, for the examples that are not about a framework."""

from typing import Any

import numpy as np
from fashion_mnist import Examples
from numpy.typing import NDArray

Weights = NDArray[Any]


def untrained() -> Weights:
    return np.zeros((28 * 28, 10), np.float32)


def probabilities(weights: Weights, images: NDArray[np.float32]) -> NDArray[np.float32]:
    scores = images.reshape(len(images), -1) @ weights
    exponentials: NDArray[np.float32] = np.exp(scores - scores.max(axis=1, keepdims=True))
    exponentials /= exponentials.sum(axis=1, keepdims=True)
    return exponentials


def gradient(weights: Weights, examples: Examples, batch: NDArray[np.intp]) -> Weights:
    images, labels = examples[0][batch], examples[1][batch]
    error = probabilities(weights, images)
    error[np.arange(len(batch)), labels] -= 1
    return images.reshape(len(batch), -1).T @ error / len(batch)


def loss_and_accuracy(weights: Weights, examples: Examples) -> tuple[float, float]:
    images, labels = examples
    predicted = probabilities(weights, images)
    of_true_class = predicted[np.arange(len(labels)), labels]
    return float(-np.log(of_true_class + 1e-12).mean()), float(
        (predicted.argmax(axis=1) == labels).mean()
    )
