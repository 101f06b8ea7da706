"""How the program finds its CUDA module. Each test copies the program into a prefix of its own."""

import json
import os
import re
import subprocess

import numpy as np
import pytest
from harness import BUILD, REAL_MODULE, SIMULATED_MODULE, WITH_DRIVER, RunFolder, fedagg, install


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


@pytest.mark.parametrize("module", [None, REAL_MODULE])
def test_version_names_the_back_ends(tmp_path, module):
    output = fedagg("--version", program=install(tmp_path, module)).stdout
    cuda = f", cuda ({tmp_path}/lib/fedagg/libfedagg_cuda.so)" if module else ""
    assert re.fullmatch(rf"fedagg \d+\.\d+\.\d+\nback ends: cpu{re.escape(cuda)}\n", output)


def test_the_module_takes_no_library_from_the_working_directory():
    if not REAL_MODULE.exists():
        pytest.skip("built without the CUDA module")
    headers = subprocess.check_output(["objdump", "-p", REAL_MODULE], text=True)
    assert "libtbb" in headers
    for path in re.findall(r"R(?:UN)?PATH +(.*)", headers):
        assert all(folder.startswith("/") for folder in path.split(":"))


@pytest.fixture
def simulated(tmp_path):
    program = install(tmp_path, SIMULATED_MODULE)
    return lambda *flags, **env: fedagg(*flags, program=program, env=WITH_DRIVER | env)


@pytest.mark.parametrize("rule", ["fedavg", "median", "multi-krum"])
def test_real_clients_train_through_the_cuda_module_in_simulation(simulated, tmp_path, rule):
    runs = {}
    for backend, more in (("cpu", []), ("cuda", ["--devices=2,0"])):
        flags = [f"--rule={rule}", "--attackers=1", "--rounds=1", f"--backend={backend}", *more]
        run = simulated("demo", *flags, "--out", tmp_path / backend)
        assert run.returncode == 0, run.stderr
        runs[backend] = RunFolder(tmp_path / backend)

    assert "joined by NCCL" in run.stderr
    assert [run.rounds()[0]["backend"] for run in runs.values()] == ["cpu", "cuda"]
    assert runs["cuda"].rounds()[0]["kept"] == runs["cpu"].rounds()[0]["kept"]
    for on_cpu, on_cuda in zip(runs["cpu"].model(), runs["cuda"].model(), strict=True):
        assert on_cuda == pytest.approx(on_cpu, rel=2e-7, abs=1e-12)


def test_auto_uses_the_backend_that_it_logs(simulated, tmp_path):
    run = simulated("demo", "--rounds=1", "--out", tmp_path / "run")
    chosen = re.search(
        r"auto chose (\w+) for rounds of 10: .* ms on cpu and .* ms on cuda", run.stderr
    )
    assert RunFolder(tmp_path / "run").rounds()[0]["backend"] == chosen[1]


def test_auto_warns_if_it_cannot_have_the_named_devices(simulated):
    run = simulated("bench", "--devices=9", "--size=10", "--rule=median", "--repeat=1")
    assert re.search("warn.*not using CUDA: there is no GPU 9", run.stderr)


def test_files_are_aggregated_on_a_gpu_that_passes_its_self_check(simulated, tmp_path):
    for i in range(3):
        np.save(tmp_path / f"{i}.npy", np.arange(500.0) * i)
    flags = ["aggregate", *tmp_path.glob("*.npy"), "--rule=median", "--out", tmp_path / "out.npy"]

    faulty = simulated(*flags, "--backend=cuda", SIMULATOR_FAULT_AFTER="200")
    assert faulty.returncode == 1
    assert "cannot use CUDA: the self-check failed on simulator" in faulty.stderr
    assert "there is no GPU 9" in simulated(*flags, "--backend=cuda", "--devices=0,9").stderr
    unused = simulated(*flags, "--devices=1")
    assert unused.returncode == 2
    assert "only the CPU is to be used" in unused.stderr

    assert simulated(*flags, "--backend=cuda", "--devices=0,1,1").returncode == 0
    assert (np.load(tmp_path / "out.npy") == np.arange(500)).all()


@pytest.mark.heavy
def test_bench_sets_four_gpu_times_beside_the_cpus(simulated):
    flags = ["bench", "--backend=cpu,cuda", "--clients=5,7", "--size=300", "--repeat=1"]
    reports = [json.loads(line) for line in simulated(*flags, "--json").stdout.splitlines()]
    assert [(report["clients"], report["size"]) for report in reports] == [(5, 300), (7, 300)]
    gpu = reports[1]["cuda"]
    assert gpu["rules"].keys() == reports[1]["cpu"]["rules"].keys()
    for times in gpu["rules"].values():
        assert times["last_update"]["seconds"] < times["with_copy"]["seconds"]
        for kind, bandwidth in (
            ("resident", "copy"),
            ("in_tensors", "copy"),
            ("with_copy", "link"),
        ):
            rate = (7 + 1) * 300 * 4 / times[kind]["seconds"]
            assert times[kind]["share"] == pytest.approx(
                rate / gpu[f"{bandwidth}_bytes_per_second"]
            )
    table = simulated(*flags, "--rule=krum").stdout
    assert len(re.findall(r"^krum( +[\d.]+ +\d+%){5}$", table, re.M)) == 2
