"""Times `fedagg.aggregate` on state_dicts of a language model, each with 1 GiB of bfloat16."""

import argparse
import time
from collections.abc import Callable
from functools import partial

import numpy as np
from state_dicts import StateDict, language_model

import fedagg

RULES = ("fedavg", "median", "trimmed-mean", "krum", "multi-krum", "geometric-median", "bulyan")


def best_seconds(work: Callable[[], object], repeat: int) -> float:
    times = []
    for _ in range(repeat):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def copy_of(model: StateDict) -> StateDict:
    return {name: np.copy(tensor.view(np.uint16)) for name, tensor in model.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=8, help="each takes 1 GiB; at least 7")
    parser.add_argument("--repeat", type=int, default=3, help="runs, of which the best counts")
    arguments = parser.parse_args()
    updates = [language_model(seed) for seed in range(arguments.clients)]
    size = sum(tensor.nbytes for tensor in updates[0].values())
    f = (arguments.clients - 3) // 4
    print(f"{len(updates)} updates of {size / 2**30:.2f} GiB in {len(updates[0])} tensors, f = {f}")

    # Every result is a new model, so no rule can be much faster than this.
    copy = best_seconds(partial(copy_of, updates[0]), arguments.repeat)
    print(f"{'one copy by NumPy':<20}{copy:6.2f} s")
    for rule in RULES:
        byzantine = None if rule == "fedavg" else f
        aggregate = partial(fedagg.aggregate, updates, rule=rule, byzantine=byzantine)
        seconds = best_seconds(aggregate, arguments.repeat)
        print(f"{rule:<20}{seconds:6.2f} s{seconds / copy:6.1f} copies", flush=True)


if __name__ == "__main__":
    main()
