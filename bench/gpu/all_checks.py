"""Checks and benchmarks fedagg's CUDA back end, in under eight minutes.

Exits 0 if nothing failed, 1 if something did, and 77 if there is no GPU.
"""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from bundle import CONFORMANCE, FEDAGG, FailedError, SkippedError, Stage
from federation import federation
from speed import benchmark, targets
from suites import conformance, sanitizer

NO_GPU = 77

# Each must end so many seconds after the start, and so may use what those before it left.
STAGES: list[tuple[str, Callable[[Stage], str], int]] = [
    ("conformance", conformance, 150),
    ("federation", federation, 190),
    ("targets", targets, 260),
    ("benchmark", benchmark, 380),
    ("compute-sanitizer", sanitizer, 470),
]


def find_gpu(stage: Stage) -> str | None:
    """Both programs are started, which shows that they can be."""
    stage.run("tests.txt", [CONFORMANCE, "--gtest_list_tests"])
    name: str | None = json.loads(stage.run("probe.json", [FEDAGG, "probe", "--json"])).get(
        "gpu_name"
    )
    return name


def main() -> int:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    parser.add_argument("--out", type=Path, help="for the logs [a new temporary folder]")
    parser.add_argument("--devices", default="0", help="for the federation and the benchmark [0]")
    parser.add_argument("--quick", action="store_true", help="only see that each stage runs")
    arguments = parser.parse_args()
    start = time.monotonic()
    results = arguments.out or Path(tempfile.mkdtemp(prefix="fedagg-gpu-"))
    try:
        results.mkdir(parents=True, exist_ok=True)
        gpu = find_gpu(Stage(results, arguments.devices, arguments.quick, start + 30))
    except (FailedError, OSError) as error:
        print(f"the bundle cannot run here: {error}")
        return 1
    if gpu is None:
        print("no GPU: the bundle's programs start, but they find no NVIDIA driver with a card")
        return NO_GPU

    verdicts = {}
    for name, check, deadline in STAGES:
        print(f"==> {name}", flush=True)
        stage = Stage(results, arguments.devices, arguments.quick, start + deadline)
        try:
            verdicts[name] = f"passed: {check(stage)}"
        except SkippedError as reason:
            verdicts[name] = f"skipped: {reason}"
        except FailedError as reason:
            verdicts[name] = f"FAILED: {reason}"
        except (OSError, LookupError, ValueError) as error:  # Output that is missing or garbled.
            verdicts[name] = f"FAILED: {error!r}"

    summary = f"{time.monotonic() - start:.0f} s; the logs are in {results}\n"
    summary += "".join(f"{name:<19}{verdict}\n" for name, verdict in verdicts.items())
    (results / "summary.txt").write_text(summary)
    print(f"\n{summary}", end="")
    return int(any(verdict.startswith("FAILED") for verdict in verdicts.values()))


if __name__ == "__main__":
    sys.exit(main())
