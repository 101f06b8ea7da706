"""The conformance suite on the GPU, plain and under compute-sanitizer."""

import os
import re

from bundle import CONFORMANCE, FailedError, Finished, Job, Stage, environment, find_nvidia_tool

MAX_PROCESSES = 8  # Most of the time goes to the reference implementation, which uses one core.
SANITIZER_REFUSALS = ["Device not supported", "GPU debugging features are disabled"]

# These tests launch each kind of kernel that uses shared memory. racecheck is too slow for more.
EACH_KERNEL = "Gpu/*.TheSelfCheckPasses/Cuda:Gpu/*.OrderedMeanTakesLongColumns/Cuda"
EACH_PATH = f"{EACH_KERNEL}:Gpu/OnDevices.*/Cuda:Gpu/*WholeModel*/Cuda"
TOOLS = {
    "memcheck": EACH_PATH,
    "initcheck": EACH_PATH,
    "synccheck": EACH_PATH,
    "racecheck": EACH_KERNEL,
}


def _count(runs: list[Finished]) -> str:
    """Returns the test counts. If a run failed, fails the stage and names the first failures."""
    text = "".join(run.output for run in runs)
    if failed := list(dict.fromkeys(re.findall(r"^\[ +FAILED +\] (\w+[/.][^\s,]+)", text, re.M))):
        logs = ", ".join(run.log for run in runs if run.status != 0)
        raise FailedError(f"{len(failed)} failed, such as {', '.join(failed[:5])}; see {logs}")
    for run in runs:
        run.checked_output()
    passed, skipped = (
        sum(map(int, re.findall(rf"^\[ +{word} +\] (\d+) test", text, re.M)))
        for word in ("PASSED", "SKIPPED")
    )
    if passed == 0:
        raise FailedError("no test ran")
    return f"{passed} tests" + (f"; {skipped} skipped" if skipped else "")


def conformance(stage: Stage) -> str:
    wanted = "Gpu/*.TheSelfCheckPasses/*" if stage.quick else "Gpu/*"
    command = [CONFORMANCE, f"--gtest_filter={wanted}"]
    processes = min(len(os.sched_getaffinity(0)), MAX_PROCESSES)
    sharded = environment() | {"GTEST_TOTAL_SHARDS": str(processes)}
    jobs = [
        Job(f"conformance-{index}.log", command, sharded | {"GTEST_SHARD_INDEX": str(index)})
        for index in range(processes)
    ]
    return _count(stage.run_all(jobs))


def sanitizer(stage: Stage) -> str:
    program = find_nvidia_tool("compute-sanitizer")
    jobs = [
        Job(
            f"{tool}.log",
            [
                program,
                f"--tool={tool}",
                "--error-exitcode=1",
                CONFORMANCE,
                f"--gtest_filter={tests}",
            ],
        )
        for tool, tests in TOOLS.items()
    ]
    runs = stage.run_all(jobs)
    for run in runs:
        run.skip_if_refused(SANITIZER_REFUSALS)
    return f"{', '.join(TOOLS)} found nothing in {_count(runs)}"
