"""Selection policies on a simulated fleet, and the time that choosing takes."""

import argparse
import os
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from scenarios import (
    ACCURACY,
    ASYNCHRONOUS,
    RARE_ACCURACY,
    RESERVED,
    ROUNDS,
    SEEDS,
    TARGET_ACCURACY,
    Curves,
    Scenario,
    final_mean,
    minutes_to_target,
)

MAX_MILLISECONDS = 50
MIN_SPEED_UP = {0: 2.5, 0.1: 1.5}  # By fair share.
MAX_ACCURACY_LOSS = 0.01
MIN_ASYNCHRONOUS_SPEED_UP = 1.4
MAX_RARE_ACCURACY_LOSS = 0.03
SCENARIOS = [
    *(Scenario("mixed", policy) for policy in ("random", "strongest", "speed", "oort")),
    *(Scenario("mixed", policy, 0.1) for policy in ("speed", "oort")),
    *(Scenario("rare", policy) for policy in ("random", "speed", "oort")),
    *(Scenario("rare", "speed", share) for share in (0.1, 0.3)),
    *(Scenario(fleet, ASYNCHRONOUS) for fleet in ("mixed", "rare")),
]


def time_choosing(programs: Path) -> Iterator[str]:
    """Prints the times, and yields a message for each missed target."""
    for line in subprocess.check_output([programs / "time_choosing"], text=True).splitlines():
        policy, milliseconds = line.split()
        print(f"{policy} chooses among 100,000 clients in {milliseconds} ms", flush=True)
        if float(milliseconds) >= MAX_MILLISECONDS:
            yield f"{policy} does not choose in under {MAX_MILLISECONDS} ms"


def simulate() -> dict[Scenario, Curves]:
    with ProcessPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        runs = {
            scenario: [pool.submit(scenario.run, seed) for seed in SEEDS] for scenario in SCENARIOS
        }
        return {
            scenario: np.stack([run.result() for run in seeds]) for scenario, seeds in runs.items()
        }


def speed_up(results: dict[Scenario, Curves], scenario: Scenario) -> float:
    baseline = results[Scenario(scenario.fleet, "random")]
    return minutes_to_target(baseline) / minutes_to_target(results[scenario])


def show(results: dict[Scenario, Curves]) -> None:
    print(f"\nA simulated fleet: minutes to {TARGET_ACCURACY:.0%}, and the state at the end")
    print("fleet  policy              minutes  sooner  rounds  accuracy  rare classes  reserved")
    for scenario, curves in results.items():
        print(
            f"{scenario.fleet:7}{scenario.label:20}{minutes_to_target(curves):7.1f}"
            f"{speed_up(results, scenario):8.2f}{curves[:, -1, ROUNDS].mean():8.0f}"
            f"{final_mean(curves, ACCURACY):10.1%}{final_mean(curves, RARE_ACCURACY):14.1%}"
            f"{curves[:, -1, RESERVED].mean():10.1%}"
        )


def misses(results: dict[Scenario, Curves]) -> Iterator[str]:
    floor = final_mean(results[Scenario("mixed", "random")], ACCURACY) - MAX_ACCURACY_LOSS
    for share, minimum in MIN_SPEED_UP.items():
        scenarios = [
            scenario
            for scenario in results
            if (scenario.fleet, scenario.share) == ("mixed", share)
            and scenario.policy != ASYNCHRONOUS
        ]
        best = max(scenarios, key=lambda scenario: speed_up(results, scenario))
        if not minimum <= speed_up(results, best) < np.inf:
            yield f"{best.label} is {speed_up(results, best):.2f} times sooner, not {minimum}"
        if final_mean(results[best], ACCURACY) < floor:
            yield f"{best.label} ends more than a point below random"


def asynchronous_misses(results: dict[Scenario, Curves]) -> Iterator[str]:
    for fleet in ("mixed", "rare"):
        sooner = speed_up(results, Scenario(fleet, ASYNCHRONOUS))
        if not MIN_ASYNCHRONOUS_SPEED_UP <= sooner < np.inf:
            yield f"asynchronous rounds are {sooner:.2f} times sooner on the {fleet} fleet"
    ours, baseline = (
        final_mean(results[Scenario("rare", policy)], RARE_ACCURACY)
        for policy in (ASYNCHRONOUS, "random")
    )
    if ours < baseline - MAX_RARE_ACCURACY_LOSS:
        yield f"asynchronous rounds end at {ours:.1%} on the rare classes, against {baseline:.1%}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder of the built benchmarks")
    parser.add_argument("--chart", type=Path, help="draw the curves into this file")
    arguments = parser.parse_args()

    missed = list(time_choosing(arguments.programs))
    results = simulate()
    show(results)
    if arguments.chart:
        from curves import draw  # Only this needs Matplotlib.

        draw(results, arguments.chart)
    missed += [*misses(results), *asynchronous_misses(results)]
    for miss in missed:
        print(f"missed: {miss}")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
