"""Times whole rounds of Python SDK clients against the same bytes over plain TCP.

Exits 1 if a round of ResNet-18 misses a target.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from launch import BUILD, MIB, Run
from state_dicts import MODELS

WALL_TARGET = 3
CPU_TARGET = 2.5
WARM_UP_ROUNDS = 2


@dataclass(frozen=True)
class Workload:
    model: str
    clients: int
    turns: int  # The floor and fedagg take turns, so that a busy moment of the host affects both.
    rounds: int  # The number of rounds that are measured in each turn.
    has_targets: bool


@dataclass(frozen=True)
class Cost:
    """The cost of one round. The CPU time is the server's."""

    wall_seconds: float
    cpu_seconds: float


WORKLOADS = (Workload("resnet-18", 8, 4, 10, True), Workload("language-model", 3, 1, 4, False))


def floor_costs(workload: Workload, model_bytes: int, certs: Path | None) -> list[Cost]:
    command: list[object] = [BUILD / "bench/plain_tcp", workload.clients, model_bytes]
    command.append(WARM_UP_ROUNDS + workload.rounds)
    if certs is not None:
        command += [certs / "server.pem", certs / "server.key"]
    lines = subprocess.check_output(list(map(str, command)), text=True).splitlines()
    return [Cost(*map(float, line.split())) for line in lines[WARM_UP_ROUNDS:]]


def our_costs(workload: Workload, certs: Path | None, flags: list[str]) -> tuple[list[Cost], int]:
    """Returns the cost of each round, and the server's peak memory in bytes."""
    flags = [f"--min-clients={workload.clients}", f"--quorum={workload.clients}", *flags]
    certs_argument = [] if certs is None else [certs]
    with Run("--evaluate-every=0", *flags, *(f"--certs={path}" for path in certs_argument)) as run:
        for name in range(workload.clients):
            run.join_from_python(workload.model, name, *certs_argument)
        totals = [
            Cost(time.monotonic(), run.cpu_seconds())
            for _ in run.rounds(WARM_UP_ROUNDS + workload.rounds)
        ]
        costs = [
            Cost(after.wall_seconds - before.wall_seconds, after.cpu_seconds - before.cpu_seconds)
            for before, after in pairwise(totals[WARM_UP_ROUNDS - 1 :])
        ]
        return costs, run.memory("VmHWM")


def median_of(costs: list[Cost]) -> Cost:
    return Cost(
        statistics.median(cost.wall_seconds for cost in costs),
        statistics.median(cost.cpu_seconds for cost in costs),
    )


def compare(workload: Workload, certs: Path | None, flags: list[str]) -> bool:
    """Prints one row of the table, and returns whether it is within the targets."""
    model_bytes = sum(tensor.nbytes for tensor in MODELS[workload.model](0).values())
    floors, rounds, peak = [], [], 0
    for _ in range(workload.turns):
        floors += floor_costs(workload, model_bytes, certs)
        costs, peak_of_turn = our_costs(workload, certs, flags)
        rounds += costs
        peak = max(peak, peak_of_turn)
    floor, ours = median_of(floors), median_of(rounds)
    wall_ratio = ours.wall_seconds / floor.wall_seconds
    cpu_ratio = ours.cpu_seconds / floor.cpu_seconds
    print(
        f"{workload.model:<16}{workload.clients:>7}{'yes' if certs else 'no':>5}"
        f"{ours.wall_seconds:>8.3f}{floor.wall_seconds:>7.3f}{wall_ratio:>7.2f}"
        f"{ours.cpu_seconds:>8.3f}{floor.cpu_seconds:>7.3f}{cpu_ratio:>7.2f}{peak / MIB:>10.0f}",
        flush=True,
    )
    return not workload.has_targets or (wall_ratio <= WALL_TARGET and cpu_ratio <= CPU_TARGET)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=MODELS, help="by default both")
    parser.add_argument("flags", nargs="*", help="more flags for the server, after --")
    arguments = parser.parse_args()
    print(f"{'model':<16}clients  TLS  wall s  floor  ratio   CPU s  floor  ratio  peak MiB")
    with tempfile.TemporaryDirectory() as folder:
        certs = Path(folder) / "certs"
        names = ",".join(map(str, range(max(workload.clients for workload in WORKLOADS))))
        command = [BUILD / "bin/fedagg", "certs", f"--out={certs}", f"--clients={names}"]
        subprocess.run(list(map(str, command)), check=True, capture_output=True)
        met = [
            compare(workload, tls, arguments.flags)
            for workload in WORKLOADS
            if arguments.model in (None, workload.model)
            for tls in (None, certs)
        ]
    verdict = "met" if all(met) else "MISSED"
    print(f"targets for resnet-18, {WALL_TARGET} and {CPU_TARGET} times the floor: {verdict}")
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
