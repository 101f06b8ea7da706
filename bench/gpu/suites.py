"""The conformance suite on the GPU, plain and under compute-sanitizer."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor

from bundle import CONFORMANCE, FailedError, SkippedError, Stage, environment

PROCESSES = 4  # Most of the time goes to the reference, on one core.

# These launch each kind of kernel that shares memory. racecheck is too slow for more.
EACH_KERNEL = "Gpu/*.TheSelfCheckPasses/Cuda:Gpu/*.OrderedMeanTakesLongColumns/Cuda"
EACH_PATH = f"{EACH_KERNEL}:Gpu/OnDevices.*/Cuda"
TOOLS = {
    "memcheck": EACH_PATH,
    "initcheck": EACH_PATH,
    "synccheck": EACH_PATH,
    "racecheck": EACH_KERNEL,
}


def _count(outputs: list[str]) -> str:
    passed, skipped = (
        sum(map(int, re.findall(rf"^\[ +{word} +\] (\d+) test", "".join(outputs), re.M)))
        for word in ("PASSED", "SKIPPED")
    )
    if passed == 0:
        raise FailedError("no test ran")
    return f"{passed} tests" + (f"; {skipped} skipped, which need two GPUs" if skipped else "")


def conformance(stage: Stage) -> str:
    wanted = "Gpu/*.TheSelfCheckPasses/*" if stage.quick else "Gpu/*"

    def run(index: int) -> str:
        shard = {"GTEST_TOTAL_SHARDS": str(PROCESSES), "GTEST_SHARD_INDEX": str(index)}
        command = [CONFORMANCE, f"--gtest_filter={wanted}"]
        return stage.run(f"conformance-{index}.log", command, environment() | shard)

    with ThreadPoolExecutor(PROCESSES) as pool:
        return _count(list(pool.map(run, range(PROCESSES))))


def sanitizer(stage: Stage) -> str:
    program = shutil.which("compute-sanitizer") or shutil.which(
        "compute-sanitizer", path="/usr/local/cuda/bin"
    )
    if program is None:
        raise SkippedError("compute-sanitizer is not installed")

    def run(tool: str) -> str:
        command = [program, f"--tool={tool}", "--error-exitcode=1", CONFORMANCE]
        return stage.run(f"{tool}.log", [*command, f"--gtest_filter={TOOLS[tool]}"])

    with ThreadPoolExecutor(len(TOOLS)) as pool:
        return f"{', '.join(TOOLS)} found nothing in {_count(list(pool.map(run, TOOLS)))}"
