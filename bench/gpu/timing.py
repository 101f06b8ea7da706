"""Measures the best time of a call that runs on a device."""

import time
from collections.abc import Callable

MIN_RUNS = 3
MAX_RUNS = 20
BUDGET_SECONDS = 0.5


def best_seconds(call: Callable[[], object], synchronize: Callable[[], object]) -> float:
    """Times the call after one run to warm up. A slow call gets fewer runs than a fast call."""
    call()
    synchronize()
    times: list[float] = []
    while len(times) < MIN_RUNS or (len(times) < MAX_RUNS and sum(times) < BUDGET_SECONDS):
        start = time.perf_counter()
        call()
        synchronize()
        times.append(time.perf_counter() - start)
    return min(times)
