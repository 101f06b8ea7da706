"""Times a round of two clients, in a new run and after 10,000 other clients have joined and left.

Exits 1 if the second case takes over twice as long, or if a client's history is lost.
"""

import statistics
import sys

from launch import Run

NAMES, ROUNDS, TARGET = 10_000, 500, 2


def round_seconds(names: int) -> float:
    """Returns the wall-clock time for ROUNDS rounds, as the median of five tries.

    It does not use the times in the round records, which leave out the writing of those records.
    """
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
