"""Selection policies on a simulated fleet, and the time that choosing takes."""

import argparse
import os
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from arms import (
    ACCURACY,
    RARE_ACCURACY,
    RESERVED,
    ROUNDS,
    SEEDS,
    TARGET_ACCURACY,
    Arm,
    Curves,
    at_the_end,
    minutes_to_target,
)

MOST_MILLISECONDS = 50
LEAST_SPEED_UP = {0: 2.5, 0.1: 1.5}  # By fair share.
MOST_LOSS = 0.01
ARMS = [
    *(Arm("mixed", policy) for policy in ("random", "strongest", "speed", "oort")),
    *(Arm("mixed", policy, 0.1) for policy in ("speed", "oort")),
    *(Arm("rare", policy) for policy in ("random", "speed", "oort")),
    *(Arm("rare", "speed", share) for share in (0.1, 0.3)),
]


def time_choosing(programs: Path) -> Iterator[str]:
    """Prints the times, and yields the misses."""
    for line in subprocess.check_output([programs / "time_choosing"], text=True).splitlines():
        policy, milliseconds = line.split()
        print(f"{policy} chooses among 100,000 clients in {milliseconds} ms", flush=True)
        if float(milliseconds) >= MOST_MILLISECONDS:
            yield f"{policy} does not choose in under {MOST_MILLISECONDS} ms"


def simulate(programs: Path) -> dict[Arm, Curves]:
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        runs = {
            arm: [pool.submit(arm.run, programs / "simulated_fleet", seed) for seed in SEEDS]
            for arm in ARMS
        }
        return {arm: np.stack([run.result() for run in seeds]) for arm, seeds in runs.items()}


def speed_up(results: dict[Arm, Curves], arm: Arm) -> float:
    return minutes_to_target(results[Arm(arm.fleet, "random")]) / minutes_to_target(results[arm])


def show(results: dict[Arm, Curves]) -> None:
    print(f"\nA simulated fleet: minutes to {TARGET_ACCURACY:.0%}, and the state at the end")
    print("fleet  policy              minutes  sooner  rounds  accuracy  rare classes  reserved")
    for arm, curves in results.items():
        print(
            f"{arm.fleet:7}{arm.label:20}{minutes_to_target(curves):7.1f}"
            f"{speed_up(results, arm):8.2f}{curves[:, -1, ROUNDS].mean():8.0f}"
            f"{at_the_end(curves, ACCURACY):10.1%}{at_the_end(curves, RARE_ACCURACY):14.1%}"
            f"{curves[:, -1, RESERVED].mean():10.1%}"
        )


def misses(results: dict[Arm, Curves]) -> Iterator[str]:
    floor = at_the_end(results[Arm("mixed", "random")], ACCURACY) - MOST_LOSS
    for share, least in LEAST_SPEED_UP.items():
        arms = [arm for arm in results if (arm.fleet, arm.share) == ("mixed", share)]
        best = max(arms, key=lambda arm: speed_up(results, arm))
        if not least <= speed_up(results, best) < np.inf:
            yield f"{best.label} is {speed_up(results, best):.2f} times sooner, not {least}"
        if at_the_end(results[best], ACCURACY) < floor:
            yield f"{best.label} ends more than a point below random"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder of the built benchmarks")
    parser.add_argument("--chart", type=Path, help="draw the curves into this file")
    arguments = parser.parse_args()

    missed = list(time_choosing(arguments.programs))
    results = simulate(arguments.programs)
    show(results)
    if arguments.chart:
        from curves import draw  # Only this needs Matplotlib.

        draw(results, arguments.chart)
    missed += misses(results)
    for miss in missed:
        print(f"missed: {miss}")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
