"""The codecs against float32: bytes and time on a slow link, and accuracy on paired seeds.

Exits 1 if a target is missed.
"""

import argparse
import os
import statistics
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import product

import numpy as np
import perceptron
from launch import Run
from slow_link import ByteCounter, slow_link

import fedagg

CODECS = ("none", "bf16", "int8", "int4")
MIN_SHRINKAGE = {"int8": 3.8, "int4": 7}
MIN_SPEED_UP = {"int8": 3}
MAX_ACCURACY_LOSS = 0.003

LINK_CLIENTS = 4
LINK_RATE = 100e6 / 8
LINK_DELAY = 0.01
LINK_ROUNDS = 4  # They follow the first round, which sends the whole model.

RULES = ("fedavg", "median")
SEEDS = (1, 2, 3)


def measure_link(codec: str) -> tuple[float, float]:
    """Returns the bytes of one client in one round, in both directions, and a round's seconds."""
    counter = ByteCounter()
    # Commands pause the run between rounds, so that each byte counts in its own round.
    flags = ["--wait-for-commands", f"--min-clients={LINK_CLIENTS}", "--evaluate-every=0"]
    with (
        Run(*flags, f"--compress={codec}") as run,
        slow_link(run.port, LINK_DELAY, LINK_RATE, counter) as port,
    ):
        for client in range(LINK_CLIENTS):
            run.join_from_python("resnet-18", client, port=port)
        run.command("train", "--rounds=1")
        before = counter.total
        run.command("train", f"--rounds={LINK_ROUNDS}")
        records = list(run.rounds(1 + LINK_ROUNDS))[1:]
        moved = (counter.total - before) / LINK_ROUNDS / LINK_CLIENTS
    return moved, statistics.median(record["seconds"]["total"] for record in records)


def compare_links() -> Iterator[str]:
    """Prints the figures, and yields a message for each missed target."""
    print(f"ResNet-18, {LINK_CLIENTS} clients, each on a link of {LINK_RATE * 8e-6:.0f} Mbit/s")
    print("codec  MB a round  fewer  seconds  faster")
    results = {}
    for codec in CODECS:
        moved, seconds = results[codec] = measure_link(codec)
        fewer, faster = results["none"][0] / moved, results["none"][1] / seconds
        print(f"{codec:6}{moved / 1e6:11.2f}{fewer:7.2f}{seconds:9.2f}{faster:8.2f}", flush=True)
        if fewer < MIN_SHRINKAGE.get(codec, 0):
            yield f"{codec} moves {fewer:.2f} times fewer bytes, not {MIN_SHRINKAGE[codec]}"
        if faster < MIN_SPEED_UP.get(codec, 0):
            yield f"a round of {codec} is {faster:.2f} times as fast, not {MIN_SPEED_UP[codec]}"


def train(rule: str, codec: str, seed: int) -> float:
    parts = fedagg.partition(perceptron.load()[0][1], clients=10, seed=seed)
    run = fedagg.simulate(
        lambda index: perceptron.Client(parts[index], 10 * seed + index),
        len(parts),
        rounds=10,
        rule=rule,
        compress=codec,
        initial_model=perceptron.untrained(seed),
        evaluate_every=0,
        progress=False,
    )
    return perceptron.accuracy(list(run.model))


def compare_accuracies() -> Iterator[str]:
    with ProcessPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        runs = {
            (rule, codec): [pool.submit(train, rule, codec, seed) for seed in SEEDS]
            for rule, codec in product(RULES, CODECS)
        }
        results = {key: np.array([run.result() for run in seeds]) for key, seeds in runs.items()}
    print("\nFashion-MNIST, 10 clients, 10 rounds")
    print("rule    codec  accuracy  points from float32, by seed")
    for (rule, codec), accuracies in results.items():
        changes = accuracies - results[rule, "none"]
        by_seed = " ".join(f"{100 * change:+.2f}" for change in changes)
        print(f"{rule:8}{codec:7}{accuracies.mean():8.2%}  {by_seed}")
        if changes.mean() < -MAX_ACCURACY_LOSS:
            yield f"{codec} loses {-100 * changes.mean():.2f} points under {rule}"


def main() -> int:
    parts = {"link": compare_links, "accuracy": compare_accuracies}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    missed = [miss for name, part in parts.items() if only in (None, name) for miss in part()]
    for miss in missed:
        print(f"missed: {miss}")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
