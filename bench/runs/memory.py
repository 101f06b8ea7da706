"""Measures the server's peak memory with native clients. Exits 1 if it misses a target."""

import sys

from launch import MIB, Run

FEDAVG_TARGET = 4.5


def peak(clients: int, model: int, rounds: int, *flags: str) -> int:
    with Run(
        f"--min-clients={clients}", f"--quorum={clients}", "--evaluate-every=0", *flags
    ) as run:
        run.join(clients=clients, size=model // 4)
        seconds = [record["seconds"]["total"] for record in run.rounds(rounds)]
        peak_bytes = run.memory("VmHWM")
    print(
        f"{clients:>3} clients of {model // MIB:>5} MiB {' '.join(flags) or 'fedavg':<40}"
        f"peak {peak_bytes // MIB:>6} MiB, {peak_bytes / model:.2f} models; "
        f"{seconds[-1]:.1f} s a round",
        flush=True,
    )
    return peak_bytes


def main() -> int:
    model, budget = 128 * MIB, 512 * MIB
    met = [peak(clients, model, 3) <= FEDAVG_TARGET * model for clients in (5, 20, 50)]
    # The budget covers only updates. The server also holds this round's model and the next model.
    flags = ["--rule=median", f"--memory-budget={budget // MIB}MiB"]
    met.append(peak(4 * budget // model, model, 2, *flags) < budget + 2 * model)
    if "--skip-large" not in sys.argv:  # It needs 20 GiB of memory, and as much disk.
        large = 3072 * MIB
        met.append(peak(2, large, 2, "--memory-budget=1GiB") <= FEDAVG_TARGET * large)
    print(f"targets: {'met' if all(met) else 'MISSED'}")
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
