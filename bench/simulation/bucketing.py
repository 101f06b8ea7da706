"""Repeats the bucketing experiment of Karimireddy, He and Jaggi (ICLR 2022) on Fashion-MNIST.

25 clients, of which 5 mimic one honest client. The data is sorted by label, and split among the 20
honest clients. Each round is one step with a batch of 32 and a rate of 0.01.
"""

import os
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from typing import Any

import numpy as np
import perceptron
from numpy.typing import NDArray

import fedagg

CLIENTS, ATTACKERS, STEPS, RATE = 25, 5, 600, 0.01
SEEDS = (0, 1, 2)
# As in the paper, the accuracy is the mean of the last five tests, which are 30 steps apart.
TESTED_STEPS = range(STEPS - 120, STEPS + 1, 30)
# The paper's accuracies on MNIST, without and with buckets of two.
PUBLISHED = {
    "krum": (37, 53),
    "median": (64, 79),
    "geometric-median": (79, 91),
    "centered-clipping": (92, 93),
}
# The paper clips gradients at 10. Our updates are steps, which are the gradients times the rate.
OPTIONS: dict[str, dict[str, float]] = {"centered-clipping": {"tau": 10 * RATE}}


class Client:
    def __init__(self, rows: NDArray[np.intp]) -> None:
        self.rows = rows

    def fit(self, model: perceptron.Model, config: object) -> tuple[Any, int, dict[str, Any]]:
        images, labels = perceptron.load()[0]
        batch = self.rows[np.random.randint(len(self.rows), size=perceptron.BATCH_SIZE)]
        perceptron.step(model, images[batch], labels[batch], RATE)
        return model, len(batch), {}


def standardize() -> None:
    """Scales the pixels to mean 0 and deviation 1, as the paper does."""
    train, test = perceptron.load()
    mean, deviation = train[0].mean(), train[0].std()
    for images in (train[0], test[0]):
        images -= mean
        images /= deviation


def accuracy(rule: str, has_buckets: bool, seed: int) -> float:
    labels = perceptron.load()[0][1]
    shards = np.array_split(np.argsort(labels, kind="stable"), CLIENTS - ATTACKERS)
    tests: list[float] = []

    def evaluate(round: int, model: perceptron.Model) -> None:
        if round in TESTED_STEPS:
            tests.append(perceptron.accuracy(model))

    fedagg.simulate(
        lambda index: Client(shards[index]),
        CLIENTS,
        attack="mimic",
        attackers=ATTACKERS,
        rule=rule,
        rule_option=OPTIONS.get(rule),
        byzantine=None if rule == "fedavg" else ATTACKERS,
        pre="bucketing" if has_buckets else None,
        rounds=STEPS,
        seed=seed,
        initial_model=perceptron.untrained(seed),
        evaluate=evaluate,
        evaluate_every=0,
        progress=False,
    )
    return 100 * float(np.mean(tests))


def main() -> None:
    cases = [("fedavg", False), *product(PUBLISHED, (False, True))]
    with ProcessPoolExecutor(len(os.sched_getaffinity(0)), initializer=standardize) as pool:
        runs = {case: [pool.submit(accuracy, *case, seed) for seed in SEEDS] for case in cases}
        ours = {case: np.array([run.result() for run in seeds]) for case, seeds in runs.items()}

    print(f"Accuracy in percent: the mean and the range over {len(SEEDS)} seeds")
    print("rule               buckets  ours                 published, on MNIST")
    for (rule, has_buckets), values in ours.items():
        published = PUBLISHED[rule][has_buckets] if rule in PUBLISHED else ""
        print(
            f"{rule:19}{'yes' if has_buckets else 'no':9}{values.mean():4.1f} "
            f"({values.min():4.1f} to {values.max():4.1f})  {published}"
        )
    for has_buckets in (False, True):
        order = sorted(PUBLISHED, key=lambda rule: ours[rule, has_buckets].mean())
        verdict = "holds" if order == list(PUBLISHED) else f"is {' < '.join(order)}"
        print(f"{'With' if has_buckets else 'Without'} buckets, the order {verdict}.")
    for rule, (without, with_buckets) in PUBLISHED.items():
        gain = (ours[rule, True] - ours[rule, False]).mean()
        print(f"Buckets give {rule} {gain:+.1f} points; published: {with_buckets - without:+d}.")


if __name__ == "__main__":
    main()
