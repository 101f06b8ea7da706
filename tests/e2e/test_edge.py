"""The reference client as it runs on an edge device: on a GPU, and under systemd."""

import configparser
import os
import shutil
import subprocess

import pytest
from harness import BUILD, DEADLINE, FEDAGG, SIMULATED_MODULE, WITH_DRIVER, fedagg, install, running

UNIT = BUILD / "packaging/fedagg-client.service"


@pytest.fixture
def train(federation, tmp_path):
    """A function that runs one round with one client. The client's GPU is the simulator."""
    program = install(tmp_path, SIMULATED_MODULE, "libfedagg_cuda_learner.so")

    def run(*flags, **env):
        server = federation.serve("--rounds=1", "--min-clients=1")
        flags = [f"--server={server.address}", "--name=a", "--shard=0/600", *flags]
        client = fedagg("client", *flags, program=program, env=WITH_DRIVER | env)
        assert client.returncode == server.wait() == 0, client.stderr
        return server, client.stderr

    return run


def test_a_client_reports_its_gpu_without_starting_cuda(federation, tmp_path):
    log = tmp_path / "callers"
    server = federation.serve("--rounds=1", "--min-clients=1")
    flags = [f"--server={server.address}", "--name=a", "--shard=0/600", "--backend=cpu"]
    env = WITH_DRIVER | {"STAND_IN_LOG": str(log), "CUDA_VISIBLE_DEVICES": "0,1"}
    with running(FEDAGG, "client", *flags, env=env) as client:
        assert client.wait(DEADLINE) == server.wait() == 0
    assert server.fleet()["clients"]["a"]["properties"]["vram_free_bytes"] == 7 << 30
    callers = log.read_text().split()
    assert callers
    assert str(client.pid) not in callers


def test_the_client_tries_the_first_gpu_if_the_probe_fails(train):
    server, log = train(STAND_IN_DIES="1")
    assert "leaving out the GPU's properties: fedagg-gpu-query ended without an answer" in log
    assert "training on GPU 0 (simulator" in log
    assert "gpu_count" not in server.fleet()["clients"]["a"]["properties"]


def test_the_client_trains_on_the_gpu_that_it_reports_as_the_cpu_would(train):
    on_cpu, _ = train("--backend=cpu")
    on_gpu, log = train(CUDA_VISIBLE_DEVICES="0,1")
    assert "training on GPU 1 (simulator" in log
    properties = on_gpu.fleet()["clients"]["a"]["properties"]
    assert (properties["gpu_index"], properties["backend"]) == (1, "cuda")
    assert on_gpu.rounds()[0]["loss"] == pytest.approx(on_cpu.rounds()[0]["loss"], rel=1e-5)
    for actual, expected in zip(on_gpu.model(), on_cpu.model(), strict=True):
        assert actual == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("env", "logged"),
    [
        ({"CUDA_VISIBLE_DEVICES": ""}, "training on the CPU: the driver shows no GPU"),
        ({"SIMULATOR_FAULT_AFTER": "30"}, "training on the CPU: the self-check failed"),
        ({"SIMULATOR_FAULT_AFTER": "100"}, "training on the CPU from now on"),
    ],
)
def test_auto_falls_back_and_says_why(train, env, logged):
    server, log = train(**env)
    assert logged in log
    assert server.rounds()[0]["accepted"] == ["a"]


def test_cuda_stops_with_the_reason():
    run = fedagg("client", "--backend=cuda", env={**os.environ, "CUDA_VISIBLE_DEVICES": ""})
    assert run.returncode == 1
    assert "cannot use CUDA" in run.stderr


def test_systemd_accepts_the_unit(tmp_path):
    if shutil.which("systemd-analyze") is None:
        pytest.skip("systemd is not installed")
    unit = configparser.ConfigParser()
    unit.read(UNIT)
    installed = unit["Service"]["ExecStart"].split()[0]
    assert installed.endswith("/bin/fedagg")
    (tmp_path / UNIT.name).write_text(UNIT.read_text().replace(installed, str(FEDAGG)))
    command = ["systemd-analyze", "verify", tmp_path / UNIT.name]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0
    assert UNIT.name not in run.stderr
