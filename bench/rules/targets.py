"""Runs `fedagg bench` on the sizes that have targets, and exits 1 if one is missed."""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

RESNET_18 = 11_689_512
MAX_READS = {
    "fedavg": 1.4,
    "median": 2,
    "trimmed-mean": 2,
    "krum": 3,
    "multi-krum": 4,
    "geometric-median": 4,
    "bulyan": 5,
}
NEAREST_POWER_OF_TWO = {33: 32, 100: 128, 129: 128, 1000: 1024}


@dataclass(frozen=True)
class Figure:
    what: str
    value: float
    maximum: float


def bench(program: str, clients: int, size: int, repeat: int) -> Any:
    flags = [
        f"--clients={clients}",
        f"--size={size}",
        f"--repeat={repeat}",
        f"--rule={','.join(MAX_READS)}",
    ]
    command = [program, "bench", "--json", "--backend=cpu", *flags]
    return json.loads(subprocess.check_output(command))["cpu"]


def figures(program: str, repeat: int) -> Iterator[Figure]:
    report = bench(program, 32, RESNET_18, repeat)
    read = report["read_seconds"]
    print(f"{report['device']}; one read of 32 x 11.7M takes {read * 1e3:.0f} ms")
    for rule, maximum in MAX_READS.items():
        yield Figure(f"32 x 11.7M, {rule}, reads", report["rules"][rule]["reads"], maximum)

    rules = bench(program, 128, 1_000_000, repeat)["rules"]
    for rule in ("median", "trimmed-mean"):
        yield Figure(f"128 x 1M, {rule}, reads", rules[rule]["reads"], 5)
    yield Figure("128 x 1M, krum, FMA floors", rules["krum"]["fma_floors"], 2)

    scratch = max(run["scratch_bytes"] for run in [*report["rules"].values(), *rules.values()])
    yield Figure("both, any rule, MiB of scratch", scratch / 2**20, 64)

    for clients, power in NEAREST_POWER_OF_TWO.items():
        size = 128_000_000 // power
        at_clients, at_power = (bench(program, n, size, 3)["rules"] for n in (clients, power))
        ratios = {
            rule: at_clients[rule]["seconds"] / clients / (at_power[rule]["seconds"] / power)
            for rule in MAX_READS
        }
        worst = max(ratios, key=ratios.__getitem__)
        yield Figure(f"n = {clients} over n = {power}, per value, worst: {worst}", ratios[worst], 2)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fedagg", required=True, help="the program")
    parser.add_argument("--repeat", type=int, default=9, help="runs, of which the best counts")
    arguments = parser.parse_args()
    missed = False
    for figure in figures(arguments.fedagg, arguments.repeat):
        met = figure.value <= figure.maximum
        missed |= not met
        verdict = "met" if met else "MISSED"
        print(f"{figure.what:<58}{figure.value:6.2f}  of {figure.maximum:<5}{verdict}", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
