"""Compares fedagg with Flower's SuperLink and ServerApp, as the server of four stock SuperNodes."""

import itertools
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from deployment import Program, SuperLink, supernode, unused_port

APP = Path(__file__).resolve().parent / "echo_app"
FEDAGG = Path(__file__).resolve().parents[2] / "build/bin/fedagg"
NODES = 4
ROUNDS = 7  # The first round warms up, and the last one only marks the end of the one before.
DEADLINE_SECONDS = 900
MIB = 1 << 20


@dataclass
class Cost:
    cpu_seconds: list[float]  # For each round.
    seconds: list[float]
    peak_bytes: int


def usage(processes: list[psutil.Process]) -> tuple[float, int]:
    """Returns the CPU seconds so far, and the resident bytes."""
    seconds, resident = 0.0, 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            seconds += sum(process.cpu_times()[:4])
            resident += process.memory_info().rss
    return seconds, resident


def peak_of(process: psutil.Process) -> int:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) << 10


def watch(server: Program, marks: Path) -> Cost:
    """Samples the server's processes until the last round starts."""
    deadline = time.monotonic() + DEADLINE_SECONDS
    starts: list[tuple[float, float]] = []
    peak = 0
    while len(starts) < ROUNDS:
        if time.monotonic() > deadline or server.process.poll() is not None:
            raise RuntimeError(f"round {len(starts) + 1} did not start:\n{server.log()}")
        cpu_seconds, resident = usage(server.family())
        peak = max(peak, resident)
        if (marks / str(len(starts) + 1)).exists():
            starts.append((cpu_seconds, time.monotonic()))
        time.sleep(0.1)
    rounds = list(itertools.pairwise(starts[1:]))
    return Cost(
        [end[0] - start[0] for start, end in rounds],
        [end[1] - start[1] for start, end in rounds],
        max(peak, *map(peak_of, server.family())),
    )


def measure(name: str) -> Cost:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        run_config = f"rounds={ROUNDS} marks='{folder}'"
        server: Program
        if name == "fedagg":
            address = f"127.0.0.1:{unused_port()}"
            flags = [f"--supernodes={address}", f"--flower-app={APP}", f"--run-config={run_config}"]
            server = Program(folder / "server", FEDAGG, "serve", "--listen=127.0.0.1:0", *flags)
        else:
            server = SuperLink(folder / "server")
            address = server.address
        stack.enter_context(server)
        for i in range(NODES):
            stack.enter_context(supernode(folder / f"node-{i}", address, f"partition-id={i}"))
        if isinstance(server, SuperLink):
            server.wait_for_nodes(NODES)
            server.start_run(APP, run_config)
        return watch(server, folder)


def report(name: str) -> Cost:
    cost = measure(name)
    cpu = cost.cpu_seconds
    print(
        f"{name:<10}{statistics.median(cpu):6.2f} CPU s a round ({min(cpu):.2f} to {max(cpu):.2f})"
        f"{cost.peak_bytes / MIB:7.0f} MiB at the peak"
        f"{statistics.median(cost.seconds):7.1f} s a round",
        flush=True,
    )
    return cost


def main() -> int:
    ours, theirs = report("fedagg"), report("SuperLink")
    cpu = statistics.median(ours.cpu_seconds) / statistics.median(theirs.cpu_seconds)
    results = [("CPU time", cpu, 0.1), ("memory", ours.peak_bytes / theirs.peak_bytes, 0.25)]
    for what, ratio, target in results:
        verdict = "met" if ratio <= target else "MISSED"
        print(f"{what}: {ratio:.3f} of Flower's; the target of {target} is {verdict}")
    return 0 if all(ratio <= target for _, ratio, target in results) else 1


if __name__ == "__main__":
    sys.exit(main())
