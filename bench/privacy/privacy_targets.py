"""Times differential privacy and secure aggregation against Flower's. Exits 1 below a target."""

import logging
import sys
import time
from collections.abc import Callable
from typing import Any

import flower_secure_round
import numpy as np
from flwr.common import Code, FitRes, Status, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server.strategy import DifferentialPrivacyServerSideFixedClipping, FedAvg
from launch import Run
from state_dicts import resnet_18

import fedagg

TARGET = 5
UPDATES, CLIP, NOISE = 32, 1.0, 1.0
CLIENTS, DROPOUTS, VALUES = 100, 10, 1_000_000
# Shares and threshold. The first are fedagg's. The others are the fewest that are safe against a
# curious server and 5% of the clients, if a third drop out and if 5% do.
GRAPHS = ((100, 67), (29, 6), (13, 6))


def weights_of_resnet(seed: int) -> list[Any]:
    """Flower's clipping cannot take integers, and BatchNorm's statistics cannot be private."""
    state = resnet_18(seed)
    return [state[name] for name in state if name.endswith(("weight", "bias"))]


def timed(work: Callable[[], list[Any]], start: list[Any]) -> tuple[float, float]:
    """Returns the seconds on the clock and on the CPUs, after checking the size of the noise."""
    clock, cpu = time.perf_counter(), time.process_time()
    model = work()
    seconds = time.perf_counter() - clock, time.process_time() - cpu
    noise = np.concatenate([(new - old).ravel() for new, old in zip(model, start, strict=True)])
    if not np.isclose(noise.std(), NOISE * CLIP / UPDATES, rtol=0.01):
        raise RuntimeError(f"the noise has a deviation of {noise.std()}")
    return seconds


def time_flowers_noise(start: list[Any], updates: list[list[Any]]) -> tuple[float, float]:
    strategy = DifferentialPrivacyServerSideFixedClipping(FedAvg(), NOISE, CLIP, UPDATES)
    strategy.current_round_params = start
    results: Any = [
        (None, FitRes(Status(Code.OK, ""), ndarrays_to_parameters(update), 1, {}))
        for update in updates
    ]

    def work() -> list[Any]:
        parameters, _ = strategy.aggregate_fit(1, results, [])
        return parameters_to_ndarrays(parameters) if parameters else []

    return timed(work, start)


def compare_noise() -> bool:
    start, *updates = (weights_of_resnet(seed) for seed in range(UPDATES + 1))
    aggregator = fedagg.Aggregator(
        dp_clip=CLIP, dp_noise=NOISE, min_clients=UPDATES, buffers="none", backend="cpu"
    )
    ours = min(
        timed(lambda: aggregator.aggregate(updates, reference=start).model, start) for _ in range(3)
    )
    flower = min(time_flowers_noise(start, updates) for _ in range(3))
    print(f"Clipping and noise, {UPDATES} updates of {sum(t.size for t in start):,} values")
    for name, (clock, cpu) in {"fedagg": ours, "Flower": flower}.items():
        print(f"  {name}  {clock:6.3f} s, {cpu:6.3f} s of CPU")
    print(f"  {flower[0] / ours[0]:.1f} times as fast; the target is {TARGET}", flush=True)
    return flower[0] / ours[0] >= TARGET


def time_our_secure_round() -> float:
    """The drop-outs die after they have shared their secrets, which costs the server most."""
    flags = ["--secure-aggregation", "--wait-for-commands", "--evaluate-every=0"]
    with Run(*flags, f"--min-clients={CLIENTS}", "--stall-timeout=10s") as run:
        run.join(clients=CLIENTS - DROPOUTS, size=VALUES)
        run.join(clients=DROPOUTS, first=CLIENTS - DROPOUTS, size=VALUES, die_at="mask")
        run.command("train", "--rounds=1")
        (record,) = run.rounds(1)
        if len(record["accepted"]) != CLIENTS - DROPOUTS:
            raise RuntimeError(run.log())
        return run.cpu_seconds()


def compare_secure_aggregation() -> bool:
    print(f"A secure round, {CLIENTS} clients, {DROPOUTS} drop-outs, {VALUES:,} values")
    ours = min(time_our_secure_round() for _ in range(3))
    print(f"  fedagg, from its start       {ours:6.2f} s of the server's CPU", flush=True)
    ratios = []
    for shares, threshold in GRAPHS:
        flower = flower_secure_round.server_seconds(CLIENTS, DROPOUTS, VALUES, shares, threshold)
        ratios.append(flower / ours)
        print(
            f"  Flower, {threshold:2} of {shares:3} shares     {flower:6.2f} s,",
            f"{ratios[-1]:.1f} times as much",
            flush=True,
        )
    print(f"  The target is {TARGET} times, with the same shares.")
    return ratios[0] >= TARGET


if __name__ == "__main__":
    logging.getLogger("flwr").setLevel(logging.ERROR)
    sys.exit(0 if all([compare_noise(), compare_secure_aggregation()]) else 1)
