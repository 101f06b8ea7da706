"""Splits a data set among simulated clients."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedagg import _arguments


def partition(
    labels: ArrayLike, clients: int, alpha: float = 0.5, seed: int = 0
) -> list[NDArray[np.intp]]:
    """Splits examples among clients, so that each client has its own mix of classes.

    Each class is divided by a draw from a Dirichlet distribution. Every example goes to exactly
    one client, and every client gets at least one example.

    Args:
        labels: The class of each example.
        clients: The number of clients.
        alpha: A small value gives each client few classes. A large value gives nearly equal mixes.
        seed: The same seed gives the same split.

    Returns:
        For each client, the indices of its examples, in random order.
    """
    classes = np.asarray(labels)
    if classes.ndim != 1:
        raise ValueError(f"labels must have one class for each example, not shape {classes.shape}")
    if not 1 <= _arguments.count("clients", clients) <= len(classes):
        raise ValueError(f"clients must be from 1 to the {len(classes)} examples, not {clients}")
    if not 0 < alpha < np.inf:
        raise ValueError(f"alpha must be a finite number above 0, not {alpha!r}")
    random = np.random.default_rng(seed)
    shuffled = random.permutation(len(classes))
    by_class = np.argsort(classes[shuffled], kind="stable")
    owners = np.empty(len(classes), np.intp)  # For each position in `shuffled`.
    for rows in np.split(by_class, np.unique(classes, return_counts=True)[1].cumsum()[:-1]):
        owners[rows] = random.choice(clients, len(rows), p=random.dirichlet([alpha] * clients))

    # A client without examples takes one from a client that has more than one.
    owning, first_rows = np.unique(owners, return_index=True)
    empty = np.setdiff1d(np.arange(clients), owning)
    owners[np.setdiff1d(np.arange(len(classes)), first_rows)[: len(empty)]] = empty
    by_owner = shuffled[np.argsort(owners, kind="stable")]
    return np.split(by_owner, np.bincount(owners).cumsum()[:-1])
