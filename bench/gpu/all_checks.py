"""Checks and benchmarks fedagg's CUDA back end, in under nine minutes.

Exits 0 if nothing failed, 1 if something did, and 77 if there is no GPU.
"""

import argparse
import json
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path

from bundle import CONFORMANCE, FEDAGG, FailedError, SkippedError, Stage
from federation import federation
from kernel_profile import profile
from python_package import python_package
from results import QUICK_NOTE, Results, describe_machine
from speed import benchmark
from speed_targets import targets
from suites import conformance, sanitizer

NO_GPU = 77
START_SECONDS = 30
RUN_SECONDS = 520  # No stage runs past this total time, whatever its own limit is.

# Each stage has a limit in seconds, counted from its own start.
STAGES: dict[str, tuple[Callable[[Stage], str], int]] = {
    "conformance": (conformance, 180),
    "federation": (federation, 120),
    "python": (python_package, 120),
    "targets": (targets, 120),
    "benchmark": (benchmark, 120),
    "profile": (profile, 90),
    "compute-sanitizer": (sanitizer, 120),
}


def stage_names(text: str) -> list[str]:
    names = list(dict.fromkeys(text.split(",")))
    for name in names:
        if name not in STAGES:
            raise argparse.ArgumentTypeError(f"'{name}' is not one of {', '.join(STAGES)}")
    return names


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    parser.add_argument("--out", type=Path, help="for the results [a new temporary folder]")
    parser.add_argument(
        "--only",
        type=stage_names,
        default=list(STAGES),
        metavar="STAGE,...",
        help=f"the stages to run, in the order given [{', '.join(STAGES)}]",
    )
    parser.add_argument("--devices", default="0", help="for the federation and the benchmark [0]")
    parser.add_argument("--quick", action="store_true", help="only see that each stage runs")
    return parser.parse_args()


def find_gpu(stage: Stage) -> str | None:
    """Returns a description of the machine, or None if it has no GPU.

    It runs both of the bundle's programs, which also checks that they can start.
    """
    stage.run("tests.txt", [CONFORMANCE, "--gtest_list_tests"])
    probe = json.loads(stage.run("probe.json", [FEDAGG, "probe", "--json"]))
    if "gpu_count" not in probe:
        raise FailedError("the probe could not ask the driver; see probe.json")
    return describe_machine(stage, probe) if "gpu_name" in probe else None


def verdict_of(check: Callable[[Stage], str], stage: Stage) -> str:
    if time.monotonic() >= stage.deadline:
        return "FAILED: the earlier stages left no time; use --only"
    try:
        return f"passed: {check(stage)}"
    except SkippedError as reason:
        return f"skipped: {reason}"
    except FailedError as reason:
        return f"FAILED: {reason}"
    except Exception as error:  # Output that is missing or garbled must not stop the next stage.
        traceback.print_exc(file=sys.stdout)
        return f"FAILED: {error!r}"


def run_stages(arguments: argparse.Namespace, results: Results) -> int:
    run_start = time.monotonic()

    def new_stage(seconds: int) -> Stage:
        deadline = min(time.monotonic() + seconds, run_start + RUN_SECONDS)
        return Stage(results.logs, arguments.devices, arguments.quick, deadline, results.sections)

    first = new_stage(START_SECONDS)
    if (machine := find_gpu(first)) is None:
        print("no GPU: the bundle's programs start, but they find no NVIDIA driver with a card")
        return NO_GPU
    if arguments.quick:
        first.publish(QUICK_NOTE)
    first.publish(machine)

    failed = False
    for name in arguments.only:
        print(f"==> {name}", flush=True)
        check, seconds = STAGES[name]
        start = time.monotonic()
        verdict = verdict_of(check, new_stage(seconds))
        failed |= verdict.startswith("FAILED")
        results.add(name, verdict, time.monotonic() - start)
        results.save()
        print(results.verdicts[-1], flush=True)

    print(f"\n{time.monotonic() - run_start:.0f} s in all; the results are in {results.out}")
    print("\n".join(results.verdicts))
    return int(failed)


def main() -> int:
    arguments = parse_arguments()
    # Exit normally on these signals. Their default action would leave the programs running and
    # would not save the logs.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        out = arguments.out or Path(tempfile.mkdtemp(prefix="fedagg-gpu-"))
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="fedagg-logs-") as logs:
            results = Results(out, Path(logs))
            try:
                return run_stages(arguments, results)
            finally:
                results.save()
    except (FailedError, OSError) as error:
        print(f"the bundle cannot run here: {error}")
        return 1


if __name__ == "__main__":
    sys.exit(main())
