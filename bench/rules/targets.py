"""Runs `fedagg bench` on the sizes that have targets, and exits 1 if one is missed."""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

RESNET_18 = 11_689_512
RULES = ("fedavg", "median", "trimmed-mean", "krum", "multi-krum", "geometric-median", "bulyan")
OTHER_RULES = ("meamed", "mda", "monna", "caf", "centered-clipping")
KRUM_FLOORS = 1.6
READS_BESIDES_KRUM = {"multi-krum": 1, "geometric-median": 1, "bulyan": 2}
NEAREST_POWER_OF_TWO = {33: 32, 100: 128, 129: 128, 1000: 1024}


@dataclass(frozen=True)
class Figure:
    what: str
    value: float
    maximum: float


@dataclass(frozen=True)
class Bench:
    """Runs `fedagg bench` with one instruction set, or with the best if that is None."""

    program: str
    instruction_set: str | None

    def __call__(
        self,
        clients: int,
        size: int,
        repeat: int,
        rules: tuple[str, ...] = RULES,
        dtype: str = "float32",
    ) -> Any:
        command = [self.program, "bench", "--json", "--backend=cpu", f"--dtype={dtype}"]
        command += [f"--clients={clients}", f"--size={size}", f"--repeat={repeat}"]
        command.append(f"--rule={','.join(rules)}")
        if self.instruction_set is not None:
            command.append(f"--instruction-set={self.instruction_set}")
        return json.loads(subprocess.check_output(command))["cpu"]


def against_floors(report: Any) -> Iterator[Figure]:
    rules, read = report["rules"], report["read_seconds"]
    for rule, maximum in {"fedavg": 1.4, "median": 2, "trimmed-mean": 2}.items():
        yield Figure(f"32 x 11.7M, {rule}, reads", rules[rule]["reads"], maximum)
    floor = max(read, report["fma_seconds"])
    yield Figure("32 x 11.7M, krum, floors", rules["krum"]["seconds"] / floor, KRUM_FLOORS)
    for rule, reads in READS_BESIDES_KRUM.items():
        maximum = round(KRUM_FLOORS * floor / read + reads, 2)
        yield Figure(f"32 x 11.7M, {rule}, reads", rules[rule]["reads"], maximum)


def against_float32(dtype: str, rules: Any, float32_rules: Any) -> Iterator[Figure]:
    ratios = {rule: rules[rule]["seconds"] / float32_rules[rule]["seconds"] for rule in rules}
    for rule in ("median", "trimmed-mean"):
        yield Figure(f"32 x 11.7M, {dtype} over float32, {rule}", ratios.pop(rule), 0.7)
    worst = max(ratios, key=ratios.__getitem__)
    yield Figure(f"32 x 11.7M, {dtype} over float32, worst other: {worst}", ratios[worst], 1)


def figures(bench: Bench, repeat: int) -> Iterator[Figure]:
    report = bench(32, RESNET_18, repeat, RULES + OTHER_RULES)
    print(
        f"{report['device']}; at 32 x 11.7M, one read takes {report['read_seconds'] * 1e3:.0f} ms,"
        f" and the FMA floor is {report['fma_seconds'] * 1e3:.0f} ms"
    )
    yield from against_floors(report)
    for dtype in ("bfloat16", "float16"):
        narrow = bench(32, RESNET_18, repeat, RULES + OTHER_RULES, dtype)
        yield from against_float32(dtype, narrow["rules"], report["rules"])

    rules = bench(128, 1_000_000, repeat)["rules"]
    for rule in ("median", "trimmed-mean"):
        yield Figure(f"128 x 1M, {rule}, reads", rules[rule]["reads"], 5)
    yield Figure("128 x 1M, krum, FMA floors", rules["krum"]["fma_floors"], 2)

    scratch = max(run["scratch_bytes"] for run in [*report["rules"].values(), *rules.values()])
    yield Figure("both, any rule, MiB of scratch", scratch / 2**20, 64)

    many = bench(1000, 100_000, 3, ("krum", "caf"))["rules"]
    yield Figure("1000 x 100K, caf over krum", many["caf"]["seconds"] / many["krum"]["seconds"], 3)

    for clients, power in NEAREST_POWER_OF_TWO.items():
        size = 128_000_000 // power
        at_clients, at_power = (bench(n, size, 3)["rules"] for n in (clients, power))
        ratios = {
            rule: at_clients[rule]["seconds"] / clients / (at_power[rule]["seconds"] / power)
            for rule in RULES
        }
        worst = max(ratios, key=ratios.__getitem__)
        yield Figure(f"n = {clients} over n = {power}, per value, worst: {worst}", ratios[worst], 2)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fedagg", required=True, help="the program")
    parser.add_argument("--repeat", type=int, default=9, help="runs, of which the best counts")
    parser.add_argument("--instruction-set", help="such as AVX2; by default the best")
    arguments = parser.parse_args()
    missed = False
    for figure in figures(Bench(arguments.fedagg, arguments.instruction_set), arguments.repeat):
        met = figure.value <= figure.maximum
        missed |= not met
        verdict = "met" if met else "MISSED"
        print(f"{figure.what:<66}{figure.value:6.2f}  of {figure.maximum:<5}{verdict}", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
