"""The stage `profile`: the kernels of three rules under ncu, which is NVIDIA's Nsight Compute.

`fedagg bench` calls cuProfilerStart and cuProfilerStop around one resident run of each rule. Only
those runs are profiled, and so the hundreds of small launches in the self-check cost no time.
"""

import ncu_report
from bundle import FEDAGG, FailedError, Stage, environment, find_nvidia_tool

RULES = "fedavg,median,krum"
CLIENTS = (32, 128)
MAX_LAUNCHES = 40  # The limit for each number of updates. ncu runs each launch about twenty times.
SECTIONS = [
    "SpeedOfLight",
    "LaunchStats",
    "Occupancy",
    "ComputeWorkloadAnalysis",
    "MemoryWorkloadAnalysis",
    "SchedulerStats",
    "WarpStateStats",
]
REFUSALS = [
    "ERR_NVGPUCTRPERM",
    "Failed to initialize the profiler",
    "Profiling is not supported",
    "a driver resource was unavailable",
    "driver is not compatible",
]


def _profile(stage: Stage, ncu: str, clients: int) -> list[ncu_report.Launch]:
    name = f"profile-{clients}"
    report = stage.logs / f"{name}.ncu-rep"
    # By default ncu locks the card's clocks, which would affect the card's other users.
    command = [ncu, "--clock-control=none", "--profile-from-start=off", f"--export={report}"]
    command += [f"--launch-count={MAX_LAUNCHES}", *(f"--section={section}" for section in SECTIONS)]
    command += [f"--metrics={','.join(ncu_report.COLUMNS.values())}"]
    command += [FEDAGG, "bench", "--backend=cuda", f"--devices={stage.first_device}", "--repeat=1"]
    command += [f"--rule={RULES}", f"--clients={clients}", f"--size={stage.size}"]
    env = environment() | {"LC_ALL": "C"}  # The locale decides how ncu writes numbers.
    finished = stage.attempt(f"{name}.log", command, env)
    finished.skip_if_refused(REFUSALS)
    finished.checked_output()
    if not report.exists():
        raise FailedError(f"no kernel ran after a call of cuProfilerStart; see {finished.log}")

    read = [ncu, f"--import={report}"]
    stage.run(f"{name}.txt", [*read, "--page=details", "--print-details=all"], env)
    raw = stage.run(f"{name}.csv", [*read, "--page=raw", "--csv", "--print-units=base"], env)
    return ncu_report.parse(raw)


def profile(stage: Stage) -> str:
    ncu = find_nvidia_tool("ncu")
    count = 0
    for clients in CLIENTS:
        launches = _profile(stage, ncu, clients)
        print(f"{RULES} at n = {clients}:\n\n{ncu_report.describe(launches)}", flush=True)
        count += len(launches)
    return f"{count} launches; see profile-*.txt"
