"""Times the rules in fedagg, in other libraries and in hand-written code, all from Python and on
the same updates. Exits 1 if fedagg misses a target."""

import argparse
import logging
import sys
import time
from importlib.metadata import version
from pathlib import Path

import numpy as np
from chart import draw
from implementations import HAND_WRITTEN, OURS, RULES, Implementation, Rows, all_implementations

MIN_SPEED_UP_OVER_LIBRARIES = 15
MIN_SPEED_UP_OVER_HAND_WRITTEN = 2
MAX_SECONDS_EACH = 5  # An implementation gets no further run after it has used this much time.


def make_updates(clients: int, size: int, attackers: int) -> Rows:
    """Makes updates in the same way as `fedagg bench`."""
    random = np.random.default_rng(0)
    shared = (random.random(size, np.float32) - 0.5) * 0.2
    rows = np.empty((clients, size), np.float32)
    for i, row in enumerate(rows):
        row[:] = shared + (random.random(size, np.float32) - 0.5) * (
            0.4 if i < attackers else 0.004
        )
    return rows


def best_times(implementations: list[Implementation], repeat: int) -> dict[str, float]:
    """Runs the implementations in turn, and returns the best time for each source."""
    spent = dict.fromkeys(implementations, 0.0)
    best: dict[Implementation, float] = {}
    expected = implementations[0].run()
    errors = {}
    for _ in range(repeat):
        for implementation in implementations:
            if spent[implementation] > MAX_SECONDS_EACH:
                continue
            start = time.perf_counter()
            result = implementation.run()
            seconds = time.perf_counter() - start
            spent[implementation] += seconds
            best[implementation] = min(seconds, best.get(implementation, seconds))
            errors[implementation] = float(np.abs(np.ravel(result) - expected).max())

    by_source: dict[str, float] = {}
    for implementation, seconds in best.items():
        by_source[implementation.source] = min(
            seconds, by_source.get(implementation.source, seconds)
        )
        name = f"{implementation.source:<18}{implementation.variant:<10}"
        print(f"  {name}{seconds * 1e3:10.0f} ms   differs by {errors[implementation]:.0e}")
    return by_source


def meets_targets(seconds: dict[str, float]) -> bool:
    """The other sources use the best instruction set, so they are compared with fedagg's best."""
    ours = min(time for source, time in seconds.items() if source.startswith(OURS))
    ratios = {
        source: time / ours for source, time in seconds.items() if not source.startswith(OURS)
    }
    over_hand = ratios.pop(HAND_WRITTEN)
    over_libraries = min(ratios.values())
    print(f"  speed-up: {over_libraries:.1f} on libraries, {over_hand:.1f} by hand", flush=True)
    return (
        over_libraries >= MIN_SPEED_UP_OVER_LIBRARIES
        and over_hand >= MIN_SPEED_UP_OVER_HAND_WRITTEN
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--size", type=int, default=11_689_512, help="values in each update")
    parser.add_argument("--repeat", type=int, default=7, help="runs, of which the best counts")
    parser.add_argument("--rule", choices=RULES, action="append", help="by default all")
    parser.add_argument(
        "--chart", type=Path, help="where to draw the results, such as docs/rules-chart.svg"
    )
    arguments = parser.parse_args()
    logging.getLogger("flwr").setLevel(logging.ERROR)

    f = (arguments.clients - 3) // 4
    implementations = list(
        all_implementations(make_updates(arguments.clients, arguments.size, f), f)
    )
    print(
        ", ".join(
            f"{name} {version(name)}" for name in ("flwr", "byzfl", "nvflare", "numpy", "torch")
        )
    )
    results, missed = {}, []
    for rule in arguments.rule or RULES:
        print(rule)
        results[rule] = best_times(
            [one for one in implementations if one.rule == rule], arguments.repeat
        )
        # The targets apply only to the robust rules.
        if not meets_targets(results[rule]) and rule != "fedavg":
            missed.append(rule)
    if arguments.chart:
        title = (
            f"{arguments.clients} updates of {arguments.size / 1e6:.1f}M float32 values, f = {f}"
        )
        draw(results, title, arguments.chart)
    print(f"MISSED a target: {', '.join(missed)}" if missed else "Every target is met")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
