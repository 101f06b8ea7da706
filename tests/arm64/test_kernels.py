import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PROGRAM = Path(__file__).parents[2] / "build-arm64/tests/conformance_tests"
SHARDS = len(os.sched_getaffinity(0))


def test_the_neon_kernels_conform(qemu):
    def run(shard):
        env = {**os.environ, "GTEST_TOTAL_SHARDS": str(SHARDS), "GTEST_SHARD_INDEX": str(shard)}
        command = [*qemu, PROGRAM, "--gtest_filter=Cpu/*/NEON"]
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=1800)

    with ThreadPoolExecutor(SHARDS) as pool:
        runs = list(pool.map(run, range(SHARDS)))
    output = "".join(run.stdout + run.stderr for run in runs)
    assert [run.returncode for run in runs] == [0] * SHARDS, output
    assert "SKIPPED" not in output
    assert re.search(r"OK \] Cpu/Conformance.RulesMatchTheirDefinitions/", output)
