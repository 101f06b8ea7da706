"""How the program finds its CUDA module. A copy of it is given one place to look."""

import os
import shutil

import pytest
from harness import BUILD, FEDAGG, RunFolder, fedagg

SIMULATED_MODULE = BUILD / "tests/cuda_sim/libsimulated_module.so"
REAL_MODULE = BUILD / "lib/fedagg/libfedagg_cuda.so"
WITH_DRIVER = {**os.environ, "LD_LIBRARY_PATH": str(BUILD / "tests/stand_in_driver")}


def install(prefix, module=None):
    (prefix / "bin").mkdir()
    (prefix / "lib/fedagg").mkdir(parents=True)
    if module:
        if not module.exists():
            pytest.skip("built without the CUDA Toolkit")
        shutil.copy(module, prefix / "lib/fedagg/libfedagg_cuda.so")
    return shutil.copy(FEDAGG, prefix / "bin")


def test_auto_falls_back_and_cuda_stops_and_both_say_why(federation, tmp_path):
    options = {"program": install(tmp_path), "env": {**os.environ, "CUDA_VISIBLE_DEVICES": ""}}
    server = federation.serve(**options)
    reason = server.wait_for_log("not using CUDA: (.+)\n")[1]
    assert reason.startswith(("no NVIDIA driver", "there is no"))
    server.wait_for_log("on cpu")

    strict = federation.serve("--backend=cuda", **options)
    assert strict.wait() == 1
    assert f"cannot use CUDA: {reason}" in strict.log()


@pytest.mark.parametrize(
    ("module", "reason"),
    [
        (None, "there is no .*libfedagg_cuda.so"),
        (BUILD / "CMakeCache.txt", "the module does not load"),
        (REAL_MODULE, "CUDA failed while looking for a GPU"),
    ],
    ids=["absent", "broken", "real"],
)
def test_a_driver_alone_is_not_enough(federation, tmp_path, module, reason):
    server = federation.serve(program=install(tmp_path, module), env=WITH_DRIVER)
    server.wait_for_log(f"not using CUDA: {reason}")
    server.wait_for_log("on cpu")


@pytest.mark.parametrize("rule", ["fedavg", "median", "multi-krum"])
def test_real_clients_train_through_the_cuda_module_in_simulation(tmp_path, rule):
    program = install(tmp_path, SIMULATED_MODULE)
    runs = {}
    for backend in ("cpu", "auto"):
        flags = [f"--rule={rule}", "--attackers=1", "--rounds=1", f"--backend={backend}"]
        run = fedagg("demo", *flags, "--out", tmp_path / backend, program=program, env=WITH_DRIVER)
        assert run.returncode == 0, run.stderr
        runs[backend] = RunFolder(tmp_path / backend)

    assert [run.rounds()[0]["backend"] for run in runs.values()] == ["cpu", "cuda"]
    assert runs["auto"].rounds()[0]["kept"] == runs["cpu"].rounds()[0]["kept"]
    for on_cpu, on_cuda in zip(runs["cpu"].model(), runs["auto"].model(), strict=True):
        assert on_cuda == pytest.approx(on_cpu, rel=2e-7, abs=1e-12)
