"""Runs the same Flower clients against Flower's server and fedagg, and compares the servers' costs.

Exits 1 if fedagg takes more than 1/15 of Flower's CPU time or 1/8 of its peak memory.
"""

import argparse
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import IO

PEERS = [sys.executable, str(Path(__file__).with_name("peers.py"))]
CPU_TARGET = 15
MEMORY_TARGET = 8

# Flower spends most of its CPU time in the kernel, which supplies memory that malloc has just
# released. These settings stop malloc from releasing it.
TUNED_MALLOC = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(1 << 40),
    "MALLOC_ARENA_MAX": "1",
}


@dataclass(frozen=True)
class Cost:
    wall_seconds: float
    cpu_seconds: float
    peak_bytes: int


def cost_so_far(pid: int) -> Cost:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    user_and_system = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
    peak_kib = Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]
    return Cost(time.monotonic(), user_and_system, int(peak_kib) * 1024)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def wait_until_listening(port: int) -> None:
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.1)
    raise TimeoutError("the server did not start")


@contextmanager
def running(
    command: list[str], log: IO[bytes], variables: dict[str, str]
) -> Iterator[subprocess.Popen[str]]:
    environment = {**os.environ, "FLWR_TELEMETRY_ENABLED": "0", **variables}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=log, text=True, env=environment
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def measure(
    command: list[str], port: int, clients: int, rounds: int, variables: dict[str, str]
) -> Cost:
    """Returns the median cost of `rounds` rounds after the first, and the peak memory so far."""
    with ExitStack() as stack:
        log = stack.enter_context(tempfile.TemporaryFile())
        server = stack.enter_context(running(command, log, variables))
        wait_until_listening(port)
        for _ in range(clients):
            stack.enter_context(running([*PEERS, "client", f"127.0.0.1:{port}"], log, {}))

        samples: list[Cost] = []
        for line in server.stdout or ():
            if not line.startswith("round"):
                continue
            if f"updates {clients}/" not in line:
                break
            samples.append(cost_so_far(server.pid))
            if len(samples) > rounds:
                return Cost(
                    statistics.median(
                        b.wall_seconds - a.wall_seconds for a, b in pairwise(samples)
                    ),
                    statistics.median(b.cpu_seconds - a.cpu_seconds for a, b in pairwise(samples)),
                    samples[-1].peak_bytes,
                )
        log.seek(0)
        sys.exit(f"{log.read().decode()}\na round did not complete with all {clients} clients")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fedagg", required=True, help="the program")
    parser.add_argument("--clients", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=7, help="measured, after one to warm up")
    arguments = parser.parse_args()
    # One round warms up. One more round at the end keeps the server alive for the last sample.
    clients, rounds = str(arguments.clients), str(arguments.rounds + 2)

    costs: dict[str, Cost] = {}
    with tempfile.TemporaryDirectory() as out:
        for name in ("Flower", "Flower, malloc tuned", "fedagg"):
            port = free_port()
            address = f"127.0.0.1:{port}"
            command = [*PEERS, "server", address, clients, rounds]
            if name == "fedagg":
                command = [arguments.fedagg, "serve", f"--listen={address}", f"--out={out}"]
                command += [f"--min-clients={clients}", f"--rounds={rounds}"]
                command += ["--evaluate-every=0", "--backend=cpu"]
            variables = TUNED_MALLOC if "tuned" in name else {}
            costs[name] = measure(command, port, arguments.clients, arguments.rounds, variables)

    ours = costs["fedagg"]
    print(f"{clients} clients, 45 MB, FedAvg; medians of {arguments.rounds} rounds")
    print(f"{'':<22}{'wall s':>8}{'CPU s':>8}{'peak MiB':>10}{'CPU ratio':>11}{'peak ratio':>12}")
    for name, cost in costs.items():
        print(
            f"{name:<22}{cost.wall_seconds:>8.2f}{cost.cpu_seconds:>8.2f}"
            f"{cost.peak_bytes / 2**20:>10.0f}{cost.cpu_seconds / ours.cpu_seconds:>11.1f}"
            f"{cost.peak_bytes / ours.peak_bytes:>12.1f}"
        )
    met = (
        costs["Flower"].cpu_seconds >= CPU_TARGET * ours.cpu_seconds
        and costs["Flower"].peak_bytes >= MEMORY_TARGET * ours.peak_bytes
    )
    print(f"targets, {CPU_TARGET} and {MEMORY_TARGET} against Flower: {'met' if met else 'MISSED'}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
