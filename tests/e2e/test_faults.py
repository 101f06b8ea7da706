"""Runs in which clients, connections or the disk misbehave."""

import os
import resource
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from flwr.common import serde
from flwr.proto.transport_pb2 import ClientMessage
from harness import Constant, CuttingProxy, exit_codes, fedagg, floats, free_port, wait_for


def reasons(record):
    return {entry["client"]: entry["reason"] for entry in record["rejected"]}


def test_bad_updates_are_refused_by_name_and_the_round_goes_on(federation):
    good = np.ones((2, 3), np.float32)
    server = federation.run(
        [
            Constant("a", [good, floats(1)], cpu_cores=1),
            Constant("b", [good, floats(3)]),
            Constant("nan", [good, floats(np.nan)]),
            Constant("inf", [good, floats(np.inf)]),
            Constant("shape", [good.T, floats(1)]),
            Constant("dtype", [good.astype(np.int32), floats(1)]),
            Constant("complex", [good.astype(np.complex64), floats(1)]),
            Constant("text", [np.array(["x"]), floats(1)]),
            Constant("short", [good]),
            Constant("negative", [good, floats(100)], examples=-1),
        ],
        "--quorum=2",
    )
    assert server.model()[1] == 2
    assert reasons(server.rounds()[0]) == {
        "nan": "tensor 1: element 0 is NaN",
        "inf": "tensor 1: element 0 is infinite",
        "shape": "tensor 0: expected float32 (2, 3), got float32 (3, 2)",
        "dtype": "tensor 0: expected float32 (2, 3), got int32 (2, 3)",
        "complex": "tensor 0: expected float32 (2, 3), got complex64 (2, 3)",
        "text": "tensor 0: dtype '<U1' is not supported: "
        "use floats, complex numbers, integers or bool",
        "short": "expected 2 tensors, got 1; tensor 1: expected float32 (1,), got nothing",
        "negative": "num_examples is negative: -1",
    }
    assert "no usable update from nan: tensor 1: element 0 is NaN" in server.log()


@pytest.mark.parametrize(
    ("values", "examples", "flags", "reason"),
    [
        ([1, 2], 0, [], "num_examples is 0"),
        ([1, 2, 3, 4, np.nan], 1, ["--rule=krum", "--byzantine=1"], "krum with f=1 needs 5"),
    ],
)
def test_failed_rounds_leave_the_model_alone(federation, values, examples, flags, reason):
    clients = [Constant(str(value), [floats(value)], examples) for value in values]
    server = federation.run(clients, *flags, status=1)
    assert [(r["round"], r["status"]) for r in server.rounds()] == [(1, "failed")] * 3
    assert reason in server.rounds()[0]["reason"]
    assert reason in server.log().splitlines()[-1]
    assert server.model() == [0]


class Dies(Constant):
    def fit(self, parameters, config):
        os.kill(os.getpid(), signal.SIGKILL)


class Raises(Constant):
    def fit(self, parameters, config):
        raise RuntimeError("a bug in the user's code")


class Freezes(Constant):
    def fit(self, parameters, config):
        os.kill(os.getpid(), signal.SIGSTOP)
        return super().fit(parameters, config)


@pytest.mark.parametrize(
    ("faulty", "flags"), [(Dies, []), (Raises, []), (Freezes, ["--keepalive=1s"])]
)
def test_a_dead_client_is_not_waited_for(federation, faulty, flags):
    server = federation.serve("--rounds=2", "--quorum=1", "--round-timeout=1h", *flags)
    federation.flower(server, faulty("faulty", [floats(9)]))
    honest = federation.flower(server, Constant("honest", [floats(1)]))
    assert server.wait() == 0
    assert exit_codes([honest]) == [0]
    first, second = server.rounds()
    assert reasons(first) == {"faulty": "disconnected: the connection closed or went silent"}
    assert second["selected"] == ["honest"]


def test_the_server_waits_for_a_straggler_so_that_it_exits_cleanly(federation, start_from_zeros):
    server = federation.serve("--rounds=1", "--quorum=1", "--round-timeout=3s", *start_from_zeros())
    frozen = federation.flower(server, Freezes("frozen", [floats(9)]))
    assert exit_codes([federation.flower(server, Constant("honest", [floats(1)]))]) == [0]
    wait_for(lambda: "round 1/1" in server.output())
    assert server.process.poll() is None

    os.kill(frozen.pid, signal.SIGCONT)
    assert exit_codes([frozen]) == [0]
    assert server.wait() == 0
    assert reasons(server.rounds()[0]) == {"frozen": "no answer within 3s"}
    assert server.model() == [1]


def test_a_late_update_is_never_used_and_its_client_is(federation, start_from_zeros):
    server = federation.serve("--rounds=3", "--quorum=1", "--round-timeout=3s", *start_from_zeros())
    prompt, slow = (federation.peer(server).introduce(name) for name in ("prompt", "slow"))
    prompt.fit(floats(1))
    prompt.expect("fit")
    slow.fit(floats(1000))
    server.wait_for_log("slow answered fit too late")
    prompt.send_update(floats(2))

    task = serde.fit_ins_from_proto(slow.expect("fit"))
    assert task.parameters.tensors[0].endswith(floats(2).tobytes())
    slow.send_update(floats(5))
    prompt.fit(floats(3))
    prompt.leave_when_told()
    slow.leave_when_told()
    assert server.wait() == 0
    assert [(r["accepted"], r["late"]) for r in server.rounds()] == [
        (["prompt"], []),
        (["prompt"], ["slow"]),
        (["prompt", "slow"], []),
    ]
    assert server.model() == [4]


def test_an_upload_cut_halfway_and_sent_again_counts_once(federation, start_from_zeros):
    ones = np.ones(1 << 20, np.float32)
    server = federation.serve("--rounds=1", *start_from_zeros(ones.size))
    other = federation.peer(server).introduce("other")
    cutter = CuttingProxy(server.address, ones.nbytes // 2)
    federation.peer(cutter).introduce("site-a").fit(3 * ones)
    server.wait_for_log("site-a left")

    again = federation.peer(server).introduce("site-a")
    again.fit(3 * ones)
    other.fit(ones)
    again.leave_when_told()
    other.leave_when_told()
    assert server.wait() == 0
    assert (server.model()[0] == 2).all()
    history = server.fleet()["clients"]["site-a"]
    assert (history["joins"], history["accepted"], history["rejected"]) == (2, 1, 0)


def test_the_older_of_two_clients_with_one_name_is_told_why_it_goes(federation):
    server = federation.serve()
    older = federation.peer(server).introduce("twin")
    server.wait_for_log("twin joined")
    federation.peer(server).introduce("twin")
    with pytest.raises(grpc.RpcError, match="took the name"):
        older.expect("fit")
    server.wait_for_log("dropped twin")


def test_without_a_budget_a_message_before_any_task_ends_its_stream(federation):
    server = federation.serve("--memory-budget=none")
    federation.peer(server).introduce("chatty").send_update(floats(1))
    server.wait_for_log("chatty left: it sent a message that nobody asked for")


def train_a_round(server, peers, update):
    with ThreadPoolExecutor(1) as threads:
        done = threads.submit(server.ctl, "train", "--rounds=1")
        for peer in peers:
            peer.fit(update)
        done.result()


@pytest.mark.parametrize("size", [1, 1 << 22])
def test_a_second_answer_ends_its_stream(federation, start_from_zeros, size):
    server = federation.serve("--min-clients=2", *start_from_zeros(size))
    _, chatty = (federation.peer(server).introduce(name) for name in ("slow", "chatty"))
    chatty.fit(np.ones(size, np.float32))
    chatty.send_update(np.ones(size, np.float32))
    server.wait_for_log("chatty left: it sent a message that nobody asked for")


@pytest.mark.parametrize(
    ("size", "flags"),
    [(1, []), (1 << 22, []), (1 << 22, ["--memory-budget=64MiB"])],
    ids=["small", "large", "tight"],
)
@pytest.mark.parametrize("rounds_before", [0, 1])
def test_an_update_sent_between_tasks_never_counts(
    federation, start_from_zeros, size, flags, rounds_before
):
    server = federation.serve(
        "--wait-for-commands", "--min-clients=1", "--quorum=1", *flags, *start_from_zeros(size)
    )
    good, chatty = (federation.peer(server).introduce(name) for name in ("good", "chatty"))
    for name in ("good", "chatty"):
        server.wait_for_log(f"{name} joined")
    update = np.full(size, 7, np.float32)
    for _ in range(rounds_before):
        train_a_round(server, [good, chatty], update)
    time.sleep(0.5)  # A client cannot find out when its message has arrived.
    chatty.send_update(update + 1000)
    time.sleep(1)
    train_a_round(server, [good], update)
    server.wait_for_log("chatty left: it sent a message that nobody asked for")
    assert np.all(server.model()[0] == 7)


def test_an_answer_of_another_kind_ends_its_stream(federation, start_from_zeros):
    server = federation.serve("--min-clients=1", *start_from_zeros())
    confused = federation.peer(server).introduce("confused")
    confused.expect("fit")
    confused.send(ClientMessage(evaluate_res={"loss": 1}).SerializeToString())
    server.wait_for_log("confused left: it sent a message that nobody asked for")


def test_a_stranger_on_its_connection_does_not_end_an_idle_stream(federation, start_from_zeros):
    server = federation.serve("--wait-for-commands", "--min-clients=1", *start_from_zeros())
    peer = federation.peer(server).introduce("idle")
    server.wait_for_log("idle joined")
    check = peer.channel.unary_unary("/grpc.health.v1.Health/Check")
    with pytest.raises(grpc.RpcError):
        check(b"\xff" * 100_000)
    time.sleep(1)  # Give the server time to see the bytes.
    train_a_round(server, [peer], floats(7))
    assert server.model() == [7]


def test_two_connections_from_one_port_are_not_confused(federation, start_from_zeros):
    flags = ["--listen=0.0.0.0:0", "--insecure", "--rounds=1", *start_from_zeros(1000)]
    server = federation.serve(*flags)
    port, source_port = server.address.rpartition(":")[2], free_port()
    peers = []
    for host in ("127.0.0.1", "127.0.0.2"):
        relay = CuttingProxy(f"{host}:{port}", float("inf"), source_port=source_port)
        peers.append(federation.peer(relay).introduce(host))
    for peer in peers:
        peer.fit(np.ones(1000, np.float32))
    for peer in peers:
        peer.leave_when_told()
    assert server.wait() == 0
    assert len(server.rounds()[0]["accepted"]) == 2


def test_broken_messages_cost_only_their_sender(federation, start_from_zeros):
    server = federation.serve(
        *("--rounds=1", "--min-clients=3", "--quorum=1", "--max-message-size=2MiB"),
        *start_from_zeros(),
    )
    good, garbled, huge = (
        federation.peer(server).introduce(n) for n in ("good", "garbled", "huge")
    )
    garbled.expect("fit")
    garbled.send(b"\xff" * 20)
    huge.fit(np.zeros(1 << 20, np.float32))
    good.fit(floats(7))
    good.leave_when_told()
    garbled.leave_when_told()
    assert server.wait() == 0
    assert server.model() == [7]
    refused = reasons(server.rounds()[0])
    assert "not valid Protobuf" in refused["garbled"]
    assert "--max-message-size of 2 MiB" in refused["huge"]


def test_a_compressed_message_is_not_inflated(federation):
    server = federation.serve("--max-message-size=2MiB")
    server.wait_for_log("waiting for clients")
    before = server.status("VmHWM")
    with grpc.insecure_channel(server.address, compression=grpc.Compression.Gzip) as channel:
        join = channel.stream_stream("/flwr.proto.FlowerService/Join")
        with pytest.raises(grpc.RpcError):
            list(join(iter([bytes(200 << 20)]), timeout=60))
    assert server.status("VmHWM") - before < 50 << 10
    assert server.process.poll() is None


def test_a_taken_port_or_folder_is_refused(federation, tmp_path):
    first = federation.serve()
    second = fedagg("serve", "--listen", first.address, "--out", tmp_path / "second")
    assert second.returncode == 1
    assert f"cannot listen on {first.address}: the port is already in use" in second.stderr
    third = fedagg("serve", "--listen=127.0.0.1:0", "--out", first.path)
    assert third.returncode == 2
    assert "in use by another process" in third.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_run_and_sends_the_clients_home(federation, number):
    server = federation.serve("--rounds=1000000", "--min-clients=1")
    client = federation.flower(server, Constant("a", [floats(1)]))
    wait_for(lambda: "updates 1/1" in server.output())
    server.process.send_signal(number)
    assert server.wait() == 1
    assert exit_codes([client]) == [0]
    assert f"stopped by {number.name}" in server.log().splitlines()[-1]
    assert server.model() == [1]


def test_a_full_disk_stops_the_run_with_the_last_model_intact(federation, start_from_zeros):
    ones = np.ones(100_000, np.float32)
    server = federation.serve("--min-clients=1", *start_from_zeros(ones.size))
    peer = federation.peer(server).introduce("a")
    peer.fit(ones)
    peer.expect("fit")
    wait_for(lambda: "updates 1/1" in server.output())
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (ones.size, ones.size))
    peer.send_update(2 * ones)
    peer.leave_when_told()

    assert server.wait() == 1
    assert "cannot write" in server.log().splitlines()[-1]
    assert [record["status"] for record in server.rounds()] == ["ok", "failed"]
    assert (server.model()[0] == 1).all()
