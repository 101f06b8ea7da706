"""Trains with each rule against each attack, and plots the accuracies.

Usage: attack_sweep.py FILE
"""

import sys
from typing import Any

import fashion_mnist
import matplotlib.pyplot as plt
import numpy as np
import softmax

import fedagg

CLIENTS, ATTACKERS = 23, 5
RULES = ["fedavg", "median", "trimmed-mean", "krum", "multi-krum", "bulyan", "geometric-median"]
ATTACKS = [None, "sign-flip", "gaussian", "alie", "ipm", "mimic", "min-max", "min-sum"]

train, test = fashion_mnist.load()
shares = fedagg.partition(train[1], CLIENTS, alpha=1)


class Client:
    def __init__(self, index: int) -> None:
        self.share = shares[index]
        self.state = softmax.untrained()  # Its momentum.

    def fit(self, model: list[softmax.Weights], config: object) -> Any:
        gradient = softmax.gradient(model[0], train, np.random.choice(self.share, 32))
        self.state += 0.1 * (gradient - self.state)
        return [model[0] - 0.2 * self.state], 1, {}


def accuracy(rule: str, pre: list[str], attack: str | None) -> float:
    run = fedagg.simulate(
        Client,
        CLIENTS,
        attack=attack,
        attackers=ATTACKERS if attack else 0,
        rule=rule,
        pre=pre,
        byzantine=None if rule == "fedavg" and not pre else ATTACKERS,
        rounds=200,
        initial_model=[softmax.untrained()],
        evaluate_every=0,
        progress=False,
    )
    return 100 * softmax.loss_and_accuracy(run.model[0], test)[1]


figure, panels = plt.subplots(1, 2, sharey=True, figsize=(10, 3.8), layout="constrained")
figure.suptitle(f"Test accuracy in percent, with {ATTACKERS} attackers among {CLIENTS} clients")
for panel, pre in zip(panels, ([], ["nnm"]), strict=True):
    percent = [[accuracy(rule, pre, attack) for attack in ATTACKS] for rule in RULES]
    for rule, figures in zip(RULES, percent, strict=True):
        print(f"{' '.join([*pre, rule]):22}", *(f"{value:5.1f}" for value in figures))
    panel.imshow(percent, cmap="viridis", vmin=0, vmax=85, aspect="auto")
    panel.set_title('pre=["nnm"]' if pre else "The rule alone")
    panel.set_xticks(range(len(ATTACKS)), [attack or "none" for attack in ATTACKS], rotation=30)
    panel.set_yticks(range(len(RULES)), RULES)
    for (row, column), value in np.ndenumerate(percent):
        color = "black" if value > 50 else "white"
        panel.text(column, row, f"{value:.0f}", ha="center", va="center", color=color)
figure.savefig(sys.argv[1])
