"""The folder that scripts/gpu-bundle makes, moved somewhere else."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import BUILD, REAL_MODULE, SIMULATED_MODULE, WITH_DRIVER

ROOT = Path(__file__).parents[2]
RUNTIMES = {"libc", "libm", "libdl", "librt", "libpthread", "libresolv", "libgcc_s", "libstdc++"}


@pytest.fixture
def bundle(tmp_path):
    if not REAL_MODULE.exists():
        pytest.skip("built without the CUDA module")
    env = {**os.environ, "FEDAGG_BUILD": str(BUILD)}
    subprocess.run([ROOT / "scripts/gpu-bundle", tmp_path / "made"], env=env, check=True)
    return (tmp_path / "made").rename(tmp_path / "moved here")


def run(bundle, *flags, env):
    command = [bundle / "run", f"--out={bundle.parent / 'logs'}", *flags]
    env = {**env, "PYTHON": sys.executable}
    return subprocess.run(command, env=env, cwd="/", capture_output=True, text=True, timeout=480)


def verdicts(done):
    return dict(re.findall(r"^([\w-]+) +(passed|skipped|FAILED): ", done.stdout, re.M))


def test_it_is_small_and_takes_only_the_runtimes_and_cublas_from_the_host(bundle):
    assert sum(path.stat().st_size for path in bundle.rglob("*")) < 50 * 2**20
    programs = [*bundle.glob("bin/*"), *bundle.glob("lib/fedagg/*")]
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


def test_each_stage_runs_in_simulation(bundle, tmp_path):
    shutil.copy(SIMULATED_MODULE, bundle / "lib/fedagg/libfedagg_cuda.so")
    stand_in = tmp_path / "compute-sanitizer"
    stand_in.write_text('#!/bin/sh\nshift 2\nexec "$1" "--gtest_filter=*.ARowHasOne*/Cuda"\n')
    stand_in.chmod(0o755)
    env = {**WITH_DRIVER, "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    done = run(bundle, "--quick", "--devices=0,1", env=env)
    assert done.returncode == 0, done.stdout + done.stderr
    assert verdicts(done) == {
        "conformance": "passed",
        "federation": "passed",
        "targets": "skipped",
        "benchmark": "passed",
        "compute-sanitizer": "passed",
    }


def test_the_federation_sees_only_the_chosen_cards(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "bench/gpu")
    from federation import only_these

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert only_these("5,2,5") == ("5,2", "0,1,0")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-a,GPU-b")
    assert only_these("1") == ("GPU-b", "0")


def test_a_missed_target_is_named(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "bench/gpu")
    import speed

    resident = {rule: {"seconds": 1, "share": 0.6} for rule in speed.LEAST_SHARE}
    assert list(speed.misses(resident, {"median": 5, "trimmed-mean": 4})) == [
        "fedavg has 60% of the bandwidth, not 80%",
        "trimmed-mean is 4.0 times as fast as PyTorch, not 5",
    ]
