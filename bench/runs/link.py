"""Times a model's download and upload over a high-latency link, against a plain gRPC stream.

Exits 1 if fedagg reaches less than 80% of the plain stream's throughput.
"""

import statistics
import sys
import time

from launch import BUILD, MIB, Run, free_port, running
from slow_link import slow_link

MODEL = 256 * MIB
DELAY = 0.05
REPEATS = 4  # The first repeat only warms up.
TARGET = 0.8


def plain_seconds(rate: float) -> float:
    program = BUILD / "bench/plain_stream"
    port = free_port()
    with running(program, "serve", port, MODEL), slow_link(port, DELAY, rate) as proxy_port:
        time.sleep(1)
        with running(program, "time", proxy_port, MODEL, REPEATS) as client:
            return statistics.median(map(float, client.communicate()[0].split()[1:]))


def our_seconds(rate: float, *flags: str) -> float:
    with (
        Run("--min-clients=1", "--evaluate-every=0", *flags) as run,
        slow_link(run.port, DELAY, rate) as proxy_port,
    ):
        run.join(proxy_port, size=MODEL // 4)
        seconds: list[float] = [record["seconds"]["fit"] for record in run.rounds(REPEATS)]
    return statistics.median(seconds[1:])


def main() -> int:
    shares = []
    for name, rate in (("1 Gbit/s", 125e6), ("no limit", float("inf"))):
        plain = plain_seconds(rate)
        print(f"{name}: plain gRPC {2 * MODEL / plain / 1e6:.0f} MB/s")
        for flags in ([], ["--memory-budget=1GiB"]):
            ours = our_seconds(rate, *flags)
            shares.append(plain / ours)
            print(
                f"  fedagg {2 * MODEL / ours / 1e6:.0f} MB/s, {shares[-1]:.0%}", *flags, flush=True
            )
    print(f"target, {TARGET:.0%}: {'met' if min(shares) >= TARGET else 'MISSED'}")
    return 0 if min(shares) >= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
