"""Tests the folder that scripts/gpu-bundle makes, after moving it to another path."""

import importlib
import json
import math
import os
import re
import shutil
import subprocess
import sys
import tarfile
import time
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import pytest
from harness import BUILD, REAL_MODULE, SIMULATED_MODULE, WITH_DRIVER, running, wait_for

ROOT = Path(__file__).parents[2]
RUNTIMES = {"libc", "libm", "libdl", "librt", "libpthread", "libresolv", "libgcc_s", "libstdc++"}

# These figures are made up. The layout and the names are those of ncu 2025.3.
STALLED = "smsp__average_warps_issue_stalled_{}_per_issue_active.ratio"
NCU_COLUMNS = {
    "ID": ["", "0", "1", "2"],
    "Kernel Name": [
        "",
        "void fedagg::cuda::<unnamed>::SortKernel<float, 32>(fedagg::cuda::DeviceTile, float *)",
        "unnamed>::AddKernel(const double *)",
        "unnamed>::GramKernel(const float *)",
    ],
    "gpu__time_duration.sum": ["ns", "1,250,000", "4000", "500000"],
    "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed": ["%", "71.2", "1", "n/a"],
    "gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed": ["%", "73", "1", "2"],
    "sm__throughput.avg.pct_of_peak_sustained_elapsed": ["%", "55.9", "1", "3"],
    "sm__warps_active.avg.pct_of_peak_sustained_active": ["%", "24", "1", "4"],
    "launch__registers_per_thread": ["register/thread", "78", "16", "5"],
    "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum": ["", "1200", "0", "0"],
    STALLED.format("barrier"): ["inst", "1.00", "0", "0"],
    STALLED.format("long_scoreboard"): ["inst", "6.00", "0", "0"],
    STALLED.format("membar"): ["inst", "0", "0", "0"],
    STALLED.format("selected"): ["inst", "3.00", "0", "0"],
}
NCU_CSV = "==WARNING== A message\n" + "".join(
    ",".join(f'"{cell}"' for cell in row) + "\n"
    for row in [NCU_COLUMNS, *zip(*NCU_COLUMNS.values(), strict=True)]
)

# Like the real ncu, this fake runs the program that follows its flags.
NCU = f"""
case $* in *--import=*) cat <<'END' && exit
{NCU_CSV}END
esac
echo "$*"
while [ "${{1#--}}" != "$1" ]; do
  case $1 in --export=*) touch "${{1#--export=}}" ;; esac
  shift
done
exec "$@"
"""

CUPY_ON_NUMPY = """
from types import SimpleNamespace
from numpy import array, concatenate, float32, int64, random
device = SimpleNamespace(use=lambda: None, synchronize=lambda: None)
cuda = SimpleNamespace(is_available=lambda: True, Device=lambda number: device)
"""

# This fake package is far slower for a state_dict than for one tensor.
SLOW_PACKAGE = """
import time
class AggregationWarning(Warning): pass
def aggregate(updates, **settings):
    if isinstance(updates[0], dict): time.sleep(0.002)
class Aggregator:
    def __init__(self, **settings): self.aggregate = aggregate
"""


@pytest.fixture
def bundle(tmp_path):
    if not REAL_MODULE.exists():
        pytest.skip("built without the CUDA module")
    made = make(tmp_path / "made")
    assert made.returncode == 0, made.stderr
    return (tmp_path / "made").rename(tmp_path / "moved here")


@pytest.fixture
def simulated(bundle):
    shutil.copy(SIMULATED_MODULE, bundle / "lib/fedagg/libfedagg_cuda.so")
    return bundle


@pytest.fixture
def checks(monkeypatch):
    """Imports one of the bundle's modules by name."""
    monkeypatch.syspath_prepend(ROOT / "bench/gpu")
    monkeypatch.syspath_prepend(ROOT / "bench/models")
    return importlib.import_module


def make(*arguments, build=BUILD):
    command = [ROOT / "scripts/gpu-bundle", *arguments]
    env = {**os.environ, "FEDAGG_BUILD": str(build)}
    return subprocess.run(command, env=env, capture_output=True, text=True)


def with_programs(folder, scripts):
    """Returns an environment with the stand-in driver, and these shell scripts on the PATH."""
    for name, script in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    return {**WITH_DRIVER, "PATH": f"{folder}:{os.environ['PATH']}"}


def put_package(bundle, suffix, test):
    """Replaces the Python package with a stand-in, and returns an environment that has a CuPy."""
    site = bundle / "python"
    shutil.rmtree(site, ignore_errors=True)
    (site / "fedagg").mkdir(parents=True)
    (site / f"fedagg/_native{suffix}").touch()
    (site / "fedagg/__init__.py").write_text(SLOW_PACKAGE)
    (site / "test_real_gpu.py").write_text(test)
    (bundle.parent / "cupy.py").write_text(CUPY_ON_NUMPY)
    return {**WITH_DRIVER, "PYTHONPATH": str(bundle.parent)}


def archived(bundle):
    with tarfile.open(bundle.parent / "logs/logs.tar.gz") as archive:
        files = [member for member in archive if member.isfile()]
        return {Path(file.name).name: archive.extractfile(file).read().decode() for file in files}


def run(bundle, *flags, env):
    command = [bundle / "run", f"--out={bundle.parent / 'logs'}", *flags]
    env = {**env, "PYTHON": sys.executable}
    return subprocess.run(command, env=env, cwd="/", capture_output=True, text=True, timeout=540)


def verdicts(done):
    return dict(re.findall(r"^([\w-]+) +\d+ s  (passed|skipped|FAILED): ", done.stdout, re.M))


def test_it_is_small_and_takes_only_the_runtimes_and_cublas_from_the_host(bundle):
    assert sum(path.stat().st_size for path in bundle.rglob("*")) < 50 * 2**20
    programs = [*bundle.glob("bin/*"), *bundle.glob("lib/fedagg/*"), *bundle.glob("python/*/*.so")]
    env = {**os.environ, "LD_LIBRARY_PATH": str(bundle / "lib")}
    found = re.findall(
        r"(\S+)\.so\S* => (.*)", subprocess.check_output(["ldd", *programs], env=env, text=True)
    )
    from_host = {name for name, path in found if not path.startswith(str(bundle))}
    assert from_host - RUNTIMES == {"libcublas", "libcublasLt"}


def test_its_libraries_ask_no_more_of_the_host_than_the_program_does(bundle):
    def newest_glibc(*files):
        symbols = subprocess.check_output(["objdump", "-T", *files], text=True)
        return max(map(int, re.findall(r"GLIBC_2\.(\d+)", symbols)))

    assert newest_glibc(*bundle.glob("lib/**/*.so*")) <= newest_glibc(bundle / "bin/fedagg")


def test_without_a_gpu_it_says_so(bundle):
    done = run(bundle, env={"PATH": os.environ["PATH"], "CUDA_VISIBLE_DEVICES": ""})
    assert (done.returncode, done.stderr) == (77, "")
    assert done.stdout.startswith("no GPU")


def test_a_module_that_does_not_work_fails_it(bundle):
    (bundle / "lib/fedagg/libfedagg_cuda.so").write_text("broken")
    done = run(bundle, "--quick", env=WITH_DRIVER)
    assert done.returncode == 1
    assert "passed" not in verdicts(done).values()
    assert "the module does not load" in done.stdout


def test_a_build_without_tests_is_refused_with_the_reason(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/fedagg").touch()
    made = make(tmp_path / "made", build=tmp_path)
    assert made.returncode == 1
    assert "lacks the program or its tests" in made.stderr


@pytest.mark.parametrize("flag", ["--architectures=90", "--python=3.12", "--unknown"])
def test_a_finished_build_takes_no_options(tmp_path, flag):
    made = make(flag, tmp_path / "made")
    assert made.returncode == 2
    assert "usage:" in made.stderr


def test_each_stage_runs_in_simulation(simulated, tmp_path):
    programs = {
        "compute-sanitizer": 'shift 2\nexec "$1" "--gtest_filter=*.ARowHasOne*/Cuda"',
        "ncu": NCU,
        "nvidia-smi": "echo 999.1",
    }
    env = put_package(simulated, EXTENSION_SUFFIXES[0], "def test_one(): import fedagg")
    env |= {"PATH": with_programs(tmp_path, programs)["PATH"]}
    done = run(simulated, "--quick", "--devices=0,1", env=env)
    assert done.returncode == 0, done.stdout + done.stderr
    assert verdicts(done) == {
        "conformance": "passed",
        "federation": "passed",
        "python": "passed",
        "targets": "skipped",
        "benchmark": "passed",
        "profile": "passed",
        "compute-sanitizer": "passed",
    }

    out, logs = tmp_path / "logs", archived(simulated)
    assert {path.name for path in out.iterdir()} == {"logs.tar.gz", "summary.md", "summary.txt"}
    assert {"conformance-0.log", "pytest.log", "profile-128.csv", "racecheck.log"} <= set(logs)
    assert "--clock-control=none" in logs["profile-32.log"]
    summary = (out / "summary.md").read_text()
    assert summary.startswith("**This was a `--quick` run.")
    assert f"| {json.loads(logs['probe.json'])['gpu_name']} | 999.1 |" in summary
    assert "| 128 | `krum` |" in summary
    assert "n = 32, d = 500, bfloat16" in summary
    ratios = re.findall(r"^\| CuPy .* (\S+) \|$", summary, re.M)
    assert len(ratios) == 6
    assert all(float(ratio) > 2 for ratio in ratios)


def test_only_the_named_stages_run_and_a_failure_keeps_every_log(simulated, tmp_path):
    env = with_programs(tmp_path, {"ncu": "echo '==ERROR== LaunchFailed' >&2; exit 1"})
    done = run(simulated, "--quick", "--only=profile,conformance", env=env)
    assert done.returncode == 1
    assert verdicts(done) == {"profile": "FAILED", "conformance": "passed"}
    logs = archived(simulated)
    assert "LaunchFailed" in logs["profile-32.log"]
    assert "PASSED" in logs["conformance-0.log"]

    done = run(simulated, "--only=speed", env=env)
    assert done.returncode == 2
    assert "'speed' is not one of conformance" in done.stderr


def test_a_tool_that_refuses_the_device_is_skipped(simulated, tmp_path):
    programs = {
        "ncu": "echo '==ERROR== Failed to initialize the profiler: LibraryNotLoaded'; exit 1",
        "compute-sanitizer": "echo '========= Error: Device not supported.'; exit 1",
    }
    done = run(simulated, "--only=profile,compute-sanitizer", env=with_programs(tmp_path, programs))
    assert done.returncode == 0
    assert verdicts(done) == {"profile": "skipped", "compute-sanitizer": "skipped"}


def test_a_run_that_is_terminated_keeps_its_logs(simulated, tmp_path):
    env = with_programs(tmp_path, {"ncu": f"echo begun; touch '{tmp_path}/begun'; sleep 600"})
    command = [simulated / "run", "--only=profile", f"--out={tmp_path / 'logs'}"]
    with running(*command, env={**env, "PYTHON": sys.executable}) as process:
        wait_for((tmp_path / "begun").exists)
        process.terminate()
        assert process.wait(60) == 143
    assert archived(simulated)["profile-32.log"] == "begun\n"


@pytest.mark.parametrize(
    ("suffix", "test", "verdict"),
    [
        (".cpython-399-x86_64-linux-gnu.so", "", "skipped: the extension is for cpython-399"),
        (EXTENSION_SUFFIXES[0], "def test_one(): assert False", "FAILED: .*1 failed"),
        (EXTENSION_SUFFIXES[0], "import pytest\ndef test_one(): pytest.skip()", "skipped: no test"),
        (EXTENSION_SUFFIXES[0], "import pytest\npytest.importorskip('absent')", "skipped: no test"),
    ],
)
def test_the_python_stage_passes_only_if_tests_do(simulated, suffix, test, verdict):
    done = run(simulated, "--quick", "--only=python", env=put_package(simulated, suffix, test))
    assert re.search(rf"^python +\d+ s  {verdict}", done.stdout, re.M), done.stdout


def test_a_deadline_ends_a_program_with_its_children_and_keeps_the_log(checks, tmp_path):
    bundle = checks("bundle")
    stage = bundle.Stage(tmp_path, "0", False, time.monotonic() + 2)
    with pytest.raises(bundle.FailedError, match=r"it ran out of time; see slow\.log"):
        stage.run("slow.log", ["sh", "-c", "sleep 600 & echo $!; wait"])
    command_line = Path("/proc", (tmp_path / "slow.log").read_text().strip(), "cmdline")
    # The file is absent once the child is gone, and empty while the child is a zombie.
    wait_for(lambda: not subprocess.run(["cat", command_line], capture_output=True).stdout)


def test_the_profile_has_a_row_for_each_large_kernel(checks):
    report = checks("ncu_report")
    assert report.describe(report.parse(NCU_CSV)).splitlines()[2:] == [
        "| `SortKernel<float, 32>` | 1.25 | 71 | 73 | 56 | 24 | 78 | 1,200 | - "
        "| long_scoreboard 60%, barrier 10% |",
        "| `GramKernel` | 0.500 | - | 2 | 3 | 4 | 5 | 0 | - | - |",
        "",
        "Smaller launches: 1, taking 0.004 ms in all.",
    ]


def test_the_shapes_are_those_of_resnet_18(checks):
    shapes = checks("resnet").resnet_18_shapes()
    learned = [shape for name, shape in shapes.items() if name.endswith(("weight", "bias"))]
    assert sum(map(math.prod, learned)) == 11_689_512
    assert (len(shapes), list(shapes.values()).count(())) == (122, 20)


def test_the_federation_sees_only_the_chosen_cards(checks, monkeypatch):
    restrict_devices = checks("federation").restrict_devices
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert restrict_devices("5,2,5") == ("5,2", "0,1,0")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-a,GPU-b")
    assert restrict_devices("1") == ("GPU-b", "0")


def timings(share=0.9, in_tensors=1.1e-3, last_update=4e-3):
    return {
        "resident": {"seconds": 1e-3, "share": share},
        "in_tensors": in_tensors and {"seconds": in_tensors},
        "last_update": {"seconds": last_update},
    }


def test_a_missed_target_is_named(checks):
    targets = checks("speed_targets")
    rows = [
        targets.Row(32, "fedavg", timings(share=0.84), 0.5e-3),
        targets.Row(32, "median", timings(last_update=6e-3), 9e-3),
        targets.Row(32, "trimmed-mean", timings(in_tensors=1.3e-3), 4e-3),
        targets.Row(128, "median", timings(share=0.5, last_update=9e-3), 11e-3),
        targets.Row(128, "krum", timings(share=0.34), 0.9e-3),
    ]
    with pytest.raises(targets.FailedError) as failure:
        targets.judge(rows)
    assert str(failure.value).split("; ") == [
        "fedavg at n = 32, share: 84.0%, not 85.0%",
        "median at n = 32, PyTorch / ours: 9.00, not 10.00",
        "median at n = 32, last update ms: 6.00, not 5.00",
        "trimmed-mean at n = 32, PyTorch / ours: 4.00, not 5.00",
        "trimmed-mean at n = 32, 102 tensors / one: 1.30, not 1.20",
        "krum at n = 128, share: 34.0%, not 35.0%",
        "krum at n = 128, PyTorch / ours: 0.90, not 1.00",
    ]


def test_a_target_that_was_not_measured_is_not_met(checks):
    targets = checks("speed_targets")
    assert targets.judge([targets.Row(32, "krum", timings(), 1e-3)]) == "all are met"
    with pytest.raises(targets.SkippedError, match="for: PyTorch / ours, 102 tensors / one"):
        targets.judge([targets.Row(32, "krum", timings(in_tensors=None), None)])
