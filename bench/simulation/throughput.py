"""The simulator against Flower's, its memory, and a rule in Python against the built-in rule."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import fedagg

HERE = Path(__file__).parent
LOOPBACK_ONLY = HERE.parents[1] / "scripts/lib/loopback_only.sh"
CLIENTS, ROUNDS = 1000, 4
POPULATION, COHORT = 100_000, 100
MIN_SPEED_UP = 10
MAX_BYTES = 1e9
MAX_OWN_RULE_RATIO = 1.2


def run(script: str, *numbers: int) -> dict[str, Any]:
    command = [str(LOOPBACK_ONLY), sys.executable, str(HERE / script), *map(str, numbers)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"{script} failed:\n{done.stderr}")
    result: dict[str, Any] = json.loads(
        done.stdout[done.stdout.rindex('{"seconds"') :].split("\n")[0]
    )
    return result


def fits_per_second(result: dict[str, Any], cohort: int) -> float:
    """Leaves out the first round, in which the workers start and load the data."""
    return cohort / float(np.median(result["seconds"][1:]))


def against_flower() -> Iterator[str]:
    """Prints the rates, and yields a message for each missed target. So do the next two."""
    cores = len(os.sched_getaffinity(0))
    flower = run("with_flower.py", CLIENTS, ROUNDS)
    peer_rate = fits_per_second(flower, CLIENTS)
    print(f"{CLIENTS} clients in every round    fits a second    ratio  first round, s  accuracy")
    results = {
        "Flower": flower,
        "simulate": run("with_fedagg.py", CLIENTS, ROUNDS, CLIENTS, 0),
        f"simulate, workers={cores}": run("with_fedagg.py", CLIENTS, ROUNDS, CLIENTS, cores),
    }
    for name, result in results.items():
        rate = fits_per_second(result, CLIENTS)
        print(
            f"{name:31}{rate:13.0f}{rate / peer_rate:9.1f}{result['seconds'][0]:16.1f}"
            f"{result['accuracy']:10.2%}"
        )
        if result is not flower and rate < MIN_SPEED_UP * peer_rate:
            yield f"{name} is not {MIN_SPEED_UP} times as fast as Flower"
        if abs(result["accuracy"] - flower["accuracy"]) > 0.001:
            yield f"{name} has not trained the same model as Flower"


def large_population() -> Iterator[str]:
    result = run("with_fedagg.py", POPULATION, 100, COHORT, 0)
    print(
        f"\n{POPULATION} clients, 100 rounds of {COHORT}: {result['peak_bytes'] / 1e6:.0f} MB at "
        f"the peak, {fits_per_second(result, COHORT):.0f} fits a second, and "
        f"{result['seconds'][0]:.1f} s for the first round"
    )
    if result["peak_bytes"] >= MAX_BYTES:
        yield "the large population does not run in under 1 GB"


def multi_krum(updates: fedagg.Updates) -> Any:
    n, f = len(updates), updates.byzantine
    scores = np.sort(updates.distances(), axis=1)[:, 1 : n - f - 1].sum(axis=1)
    weights = np.zeros(n)
    weights[np.argsort(scores)[: n - f]] = 1
    return updates.weighted_mean(weights)


def own_rule() -> Iterator[str]:
    print("\nMulti-Krum, f = 7       built in, ms  in Python, ms  ratio")
    for count, size in ((32, 11_700_000), (100, 101_770), (32, 101_770)):
        updates = np.random.default_rng(0).standard_normal((count, size), np.float32)
        times: dict[Any, list[float]] = {"multi-krum": [], multi_krum: []}
        for _ in range(31):
            for rule, its_times in times.items():
                start = time.perf_counter()
                fedagg.aggregate(updates, rule=rule, byzantine=7)
                its_times.append(time.perf_counter() - start)
        built_in, own = (1000 * float(np.median(each)) for each in times.values())
        print(f"{count:3} x {size:<10,}{built_in:20.2f}{own:15.2f}{own / built_in:7.2f}")
        if own > MAX_OWN_RULE_RATIO * built_in:
            yield f"Multi-Krum in Python takes {own / built_in:.2f} times the built-in rule's time"


def main() -> int:
    missed = [*against_flower(), *large_population(), *own_rule()]
    for miss in missed:
        print(f"missed: {miss}")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
