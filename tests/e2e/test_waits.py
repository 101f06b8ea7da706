"""Every wait ends. No client, and no reader of the server's output, blocks the others."""

import fcntl
import json
import os
import signal
import subprocess
import threading
import time

import grpc
import numpy as np
import pytest
from harness import (
    DEADLINE,
    FEDAGG,
    Constant,
    RunFolder,
    exit_codes,
    floats,
    free_port,
    running,
    wait_for,
)
from relay import Relay

MIB = 1 << 20


def reasons(server):
    return {entry["client"]: entry["reason"] for entry in server.rounds()[0]["rejected"]}


def wait_for_round(server):
    wait_for(lambda: "round 1/1" in server.output())


@pytest.mark.parametrize("flag", ["--keepalive=1s", "--stall-timeout=3s"])
def test_a_flower_client_that_freezes_in_its_download_is_dropped(
    federation, start_from_zeros, flag
):
    ones = np.ones(10 * MIB, np.float32)
    server = federation.serve("--rounds=1", "--quorum=1", flag, *start_from_zeros(ones.size))
    relay = federation.enter_context(Relay(server, download=100_000))
    frozen = federation.peer(relay).introduce("frozen")
    threading.Thread(
        target=pytest.raises, args=(grpc.RpcError, frozen.expect, "fit"), daemon=True
    ).start()
    honest = federation.peer(server).introduce("honest")
    honest.fit(ones)
    honest.leave_when_told()
    assert server.wait() == 0
    assert "its download stalled" in reasons(server)["frozen"]
    assert server.rounds()[0]["accepted"] == ["honest"]


@pytest.mark.parametrize("pause", [None, 0.1], ids=["stop", "crawl"])
def test_uploads_that_answer_pings_but_do_not_finish_lose_their_turn(
    federation, start_from_zeros, pause
):
    ones = np.ones(4 * MIB, np.float32)
    flags = ["--rounds=1", "--min-clients=10", "--memory-budget=16MiB", "--stall-timeout=3s"]
    server = federation.serve(*flags, "--round-timeout=40s", *start_from_zeros(ones.size))
    relays = [
        federation.enter_context(Relay(server, upload=ones.nbytes // 2, pause=pause)) for _ in "ab"
    ]
    slow = [federation.peer(relay).introduce(f"slow-{i}") for i, relay in enumerate(relays)]
    honest = [federation.peer(server).introduce(str(i)) for i in range(8)]
    for peer in slow + honest:
        peer.expect("fit")
    for peer, relay in zip(slow, relays, strict=True):
        peer.send_update(ones)
        if not relay.upload_limited.wait(DEADLINE if peer is slow[0] else 5):
            break  # The first peer has the only early read permit. This peer has no permit yet.
    for peer in honest:
        peer.send_update(ones)
    wait_for_round(server)
    assert server.rounds()[0]["accepted"] == [str(i) for i in range(8)]
    assert any("its upload stalled" in reason for reason in reasons(server).values())


def test_a_long_fit_is_no_stall(federation, start_from_zeros):
    ones = np.ones(MIB, np.float32)
    flags = ["--rounds=1", "--min-clients=1", "--stall-timeout=2s", "--keepalive=1s"]
    server = federation.serve(*flags, *start_from_zeros(ones.size))
    peer = federation.peer(server).introduce("slow")
    peer.expect("fit")
    time.sleep(5)
    peer.send_update(ones)
    peer.leave_when_told()
    assert server.wait() == 0


def test_a_client_that_hangs_does_not_keep_small_first_models_unread(federation):
    flags = ["--rule=median", "--min-clients=3", "--memory-budget=16MiB", "--round-timeout=20s"]
    server = federation.serve(*flags)
    hung = federation.peer(server).introduce("hung", cpu_cores=64)
    for name in "ab":
        federation.flower(server, Constant(name, [floats(1)]))
    hung.expect("get_parameters")
    server.wait_for_log("the model has 1 tensor")


def test_a_client_that_hangs_in_its_fit_does_not_keep_a_small_answer_unread(
    federation, start_from_zeros
):
    flags = ["--rounds=1", "--min-clients=1", "--quorum=1", "--round-timeout=8s"]
    server = federation.serve(*flags, "--memory-budget=16MiB", *start_from_zeros(4 * MIB))
    federation.peer(server).introduce("hung").expect("fit")
    federation.peer(server).introduce("brief").fit(floats(1))
    wait_for(lambda: server.output().count("round 1/") >= 2)
    assert [task["end"] for task in server.rounds()[1]["timeline"]] == ["invalid"]


def test_an_evaluate_command_does_not_wait_for_a_log_that_nobody_reads(federation, tmp_path):
    unread, full = os.pipe()
    os.write(full, bytes(fcntl.fcntl(full, fcntl.F_GETPIPE_SZ)))
    run = RunFolder(tmp_path / "run")
    run.address = f"127.0.0.1:{free_port()}"
    command = [FEDAGG, "serve", "--rounds=1", f"--listen={run.address}", f"--out={run.path}"]
    command += ["""--evaluate-command=seq 100000 >&2; echo '{"x": 1}'"""]
    with open(unread), open(full), running(*command, stderr=full) as server:
        federation.swarm(run, clients=2)
        assert server.wait(DEADLINE) == 0
    assert run.rounds()[0]["server"]["metrics"] == {"x": 1}


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_output_that_nobody_reads_stops_neither_the_run_nor_a_signal(federation, tmp_path, stream):
    unread, full = os.pipe()
    os.write(full, bytes(fcntl.fcntl(full, fcntl.F_GETPIPE_SZ)))
    run, address = RunFolder(tmp_path / "run"), f"127.0.0.1:{free_port()}"
    command = [FEDAGG, "serve", "--rounds=1000000", f"--listen={address}", f"--out={run.path}"]
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, stream: full}
    with open(unread), open(full), running(*command, **streams) as server:
        run.address = address
        federation.swarm(run, clients=2)
        records = run.path / "rounds.jsonl"
        wait_for(lambda: records.exists() and records.read_bytes().count(b"\n") > 20)
        server.send_signal(signal.SIGTERM)
        assert server.wait(DEADLINE) == 1
    assert json.loads((run.path / "run.json").read_text())["state"] == "stopped"


def test_a_hangup_stops_the_run_cleanly(federation):
    server = federation.serve(
        "--rounds=1000000",
        "--min-clients=1",
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    )
    client = federation.flower(server, Constant("a", [floats(1)]))
    wait_for(lambda: "updates 1/1" in server.output())
    server.process.send_signal(signal.SIGHUP)
    assert server.wait() == 1
    assert exit_codes([client]) == [0]
    assert "stopped by SIGHUP" in server.log().splitlines()[-1]


def test_under_nohup_a_hangup_is_ignored(federation):
    server = federation.serve(
        "--rounds=1", preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN)
    )
    server.wait_for_log("waiting for clients")
    server.process.send_signal(signal.SIGHUP)
    assert federation.swarm(server, clients=2).wait() == server.wait() == 0
