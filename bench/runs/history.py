"""A round of two clients, with no other names and with 10,000 that have come and gone.

Exits 1 if the second takes over twice as long, or if a name's history is lost.
"""

import statistics
import sys

from launch import Run

NAMES, ROUNDS, TARGET = 10_000, 500, 2


def round_seconds(names: int) -> float:
    """The mean, by the clock: the records' own times leave out the writing of the records."""
    with Run("--wait-for-commands", "--properties-timeout=5m") as run:
        run.join_and_leave(names)
        run.join(clients=2)
        run.command("train", "--rounds=3")
        seconds = statistics.median(run.command("train", f"--rounds={ROUNDS}") for _ in range(5))
        if (known := len(run.fleet())) != names + 2:
            raise RuntimeError(f"clients.json has {known} names")
    print(f"{names:>6} names gone: {1000 * seconds / ROUNDS:.2f} ms a round", flush=True)
    return seconds


def main() -> int:
    ratio = round_seconds(NAMES) / round_seconds(0)
    print(f"a ratio of {ratio:.2f}; target: {'met' if ratio <= TARGET else 'MISSED'}")
    return 0 if ratio <= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
