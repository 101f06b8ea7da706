"""Runs 200 rounds with 1,000 clients. A tenth of the clients drop out of each round and come back.

Exits 1 if the last rounds take over 5% more memory, or over 25% more time, than the early rounds.
"""

import statistics
import sys

from launch import MIB, Run

CLIENTS, ROUNDS, PROCESSES = 1000, 200, 4
EARLY, LATE = slice(10, 40), slice(-30, None)


def main() -> int:
    memory, seconds, accepted = [], [], []
    with Run(f"--min-clients={CLIENTS}", "--evaluate-every=0") as run:
        share = CLIENTS // PROCESSES
        for first in range(0, CLIENTS, share):
            run.join(clients=share, first=first, size=10_000, dropout=10)
        for record in run.rounds(ROUNDS):
            memory.append(run.memory("VmRSS") / MIB)
            seconds.append(record["seconds"]["total"])
            accepted.append(len(record["accepted"]))
    print(f"{ROUNDS} rounds, with {statistics.mean(accepted):.0f} updates on average")
    met = True
    for name, samples, max_ratio in (("MiB", memory, 1.05), ("seconds", seconds, 1.25)):
        early, late = statistics.median(samples[EARLY]), statistics.median(samples[LATE])
        print(f"{name}: {early:.2f} early, {late:.2f} late, a ratio of {late / early:.3f}")
        met &= late <= max_ratio * early
    print(f"targets: {'met' if met else 'MISSED'}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
