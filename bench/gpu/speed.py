"""`fedagg bench` on the CPU and the GPU, PyTorch on the same card, and the targets."""

import importlib.util
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bundle import FEDAGG, FailedError, SkippedError, Stage

RULES = "fedavg,median,trimmed-mean,krum,multi-krum,bulyan,geometric-median"
TARGET_CARD = "H100"
LEAST_SHARE = {"fedavg": 0.8, "median": 0.5, "trimmed-mean": 0.5, "krum": 0.4}
LEAST_SPEED_UP = {"median": 5, "trimmed-mean": 5}


def _bench(stage: Stage, log: str, *flags: str) -> str:
    command = [FEDAGG, "bench", f"--rule={RULES}", f"--repeat={1 if stage.quick else 3}"]
    return stage.run(log, [*command, *flags])


def benchmark(stage: Stage) -> str:
    sizes = ["--clients=32,128,1000", "--size=11689512,1000000,100000"]
    flags = ["--backend=cpu,cuda", f"--devices={stage.devices}"]
    print(_bench(stage, "bench.txt", *flags, *(["--size=500"] if stage.quick else sizes)))
    return "the tables are above"


def misses(resident: dict[str, Any], peer: dict[str, float]) -> Iterator[str]:
    for rule, least in LEAST_SHARE.items():
        if resident[rule]["share"] < least:
            yield f"{rule} has {resident[rule]['share']:.0%} of the bandwidth, not {least:.0%}"
    for rule, least in LEAST_SPEED_UP.items():
        if rule in peer and (ratio := peer[rule] / resident[rule]["seconds"]) < least:
            yield f"{rule} is {ratio:.1f} times as fast as PyTorch, not {least}"


def _time_pytorch(stage: Stage, device: str, report: Any) -> Any:
    if importlib.util.find_spec("torch") is None:
        return {}
    script = str(Path(__file__).with_name("pytorch_peer.py"))
    sizes = [str(report[key]) for key in ("clients", "size", "byzantine")]
    command = [sys.executable, script, f"cuda:{device}", *sizes]
    try:
        return json.loads(stage.run("pytorch.json", command, os.environ))
    except FailedError as error:  # Its sorts need several times the memory that ours do.
        print(f"PyTorch failed: {error}")
        return {}


def targets(stage: Stage) -> str:
    """On one card, with the updates resident."""
    device = stage.devices.split(",")[0]
    flags = ["--json", "--backend=cuda", f"--devices={device}", *["--size=500"] * stage.quick]
    report = json.loads(_bench(stage, "bench.json", *flags))
    resident = {rule: report["cuda"]["rules"][rule]["resident"] for rule in LEAST_SHARE}
    if None in resident.values():
        raise SkippedError("the updates do not fit this card")
    pytorch = _time_pytorch(stage, device, report)
    peer = pytorch.get("seconds", {})

    print(f"{'RULE':<14}{'MS':>8}{'SHARE':>8}{'TARGET':>8}{'PYTORCH MS':>12}{'OVER OURS':>11}")
    for rule, ours in resident.items():
        row = f"{rule:<14}{ours['seconds'] * 1e3:8.2f}{ours['share']:8.0%}{LEAST_SHARE[rule]:8.0%}"
        if peer:
            row += f"{peer[rule] * 1e3:12.2f}{peer[rule] / ours['seconds']:11.1f}"
        print(row)

    if stage.quick or TARGET_CARD not in report["cuda"]["device"]:
        raise SkippedError(f"they are for the full size on an {TARGET_CARD}")
    if missed := list(misses(resident, peer)):
        raise FailedError("; ".join(missed))
    if not peer:
        raise SkippedError("the shares are met, but PyTorch did not run on the card")
    return f"all are met, against PyTorch {pytorch['version']}"
