"""Trains with each rule against each attack, and plots the accuracies.

Usage: attack_sweep.py FILE
"""

import sys
from collections.abc import Callable
from statistics import NormalDist
from typing import Any

import fashion_mnist
import matplotlib.pyplot as plt
import numpy as np
import softmax
from numpy.typing import NDArray

import fedagg

CLIENTS, ATTACKERS, STEPS = 23, 5, 200
RULES = ["fedavg", "median", "trimmed-mean", "krum", "multi-krum", "bulyan", "geometric-median"]

# An attack sees the honest steps, and returns the step that every attacker sends. ALIE is "a little
# is enough" (Baruch 2019). IPM is inner-product manipulation (Xie 2019). Mimic copies one client
# (Karimireddy 2022).
Attack = Callable[[NDArray[Any]], NDArray[Any]]
ALIE_Z = NormalDist().inv_cdf((CLIENTS - (CLIENTS // 2 + 1 - ATTACKERS)) / CLIENTS)
ATTACKS: dict[str, Attack | None] = {
    "none": None,
    "sign flip": lambda steps: -5 * steps.mean(axis=0),
    "ALIE": lambda steps: steps.mean(axis=0) - ALIE_Z * steps.std(axis=0),
    "IPM": lambda steps: -0.5 * steps.mean(axis=0),
    "mimic": lambda steps: steps[0],
}

picture = sys.argv[1]
train, test = fashion_mnist.load()


def uneven_shares(random: np.random.Generator, honest: int) -> list[NDArray[np.intp]]:
    """Splits the examples among the honest clients. Each class is split by a Dirichlet(1) draw."""
    owners = np.empty_like(train[1])
    for label in range(10):
        rows = train[1] == label
        owners[rows] = random.choice(honest, rows.sum(), p=random.dirichlet(np.ones(honest)))
    return [np.flatnonzero(owners == client) for client in range(honest)]


def accuracy(rule: str, pre: list[str], attack: Attack | None) -> float:
    honest = CLIENTS - ATTACKERS if attack else CLIENTS
    random = np.random.default_rng(0)
    shares = uneven_shares(random, honest)
    weights = softmax.untrained()
    momenta = np.zeros((honest, *weights.shape), np.float32)
    for _ in range(STEPS):
        for momentum, share in zip(momenta, shares, strict=True):
            gradient = softmax.gradient(weights, train, random.choice(share, 32))
            momentum += 0.1 * (gradient - momentum)
        steps = [*momenta, *([attack(momenta)] * ATTACKERS if attack else [])]
        f = None if rule == "fedavg" and not pre else ATTACKERS
        weights -= 0.2 * fedagg.aggregate(steps, rule=rule, byzantine=f, pre=pre)
    return softmax.loss_and_accuracy(weights, test)[1]


figure, panels = plt.subplots(1, 2, sharey=True, figsize=(9, 3.6), layout="constrained")
figure.suptitle(f"Test accuracy in percent, with {ATTACKERS} attackers among {CLIENTS} clients")
for panel, pre in zip(panels, ([], ["nnm"]), strict=True):
    percent = [[100 * accuracy(rule, pre, attack) for attack in ATTACKS.values()] for rule in RULES]
    for rule, figures in zip(RULES, percent, strict=True):
        print(f"{' '.join([*pre, rule]):22}", *(f"{value:5.1f}" for value in figures))
    panel.imshow(percent, cmap="viridis", vmin=0, vmax=85, aspect="auto")
    panel.set_title('pre=["nnm"]' if pre else "The rule alone")
    panel.set_xticks(range(len(ATTACKS)), ATTACKS)
    panel.set_yticks(range(len(RULES)), RULES)
    for (row, column), value in np.ndenumerate(percent):
        color = "black" if value > 50 else "white"
        panel.text(column, row, f"{value:.0f}", ha="center", va="center", color=color)
figure.savefig(picture)
