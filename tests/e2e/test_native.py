"""Native clients over real gRPC, alone and together with Flower clients."""

import queue
import signal
import time

import grpc
import pytest
from harness import DEADLINE, Constant, exit_codes, floats, wait_for


def test_both_kinds_of_client_share_a_round(federation):
    server = federation.serve("--rounds=1", "--min-clients=3")
    flower = federation.flower(server, Constant("flower", [floats(9, 9, 9, 9)], examples=3))
    results = federation.swarm(server, clients=2).results()
    assert server.wait() == 0
    assert exit_codes([flower]) == [0]
    (record,) = server.rounds()
    assert record["accepted"] == ["flower", "n0", "n1"]
    a, b = (record["fit"]["clients"][name]["metrics"]["step"] for name in ("n0", "n1"))
    weights = server.named_tensors()["w"]
    assert weights == pytest.approx([(a + 2 * b + 27) / 6] * 4)
    assert results == {"n0": (1, weights[0]), "n1": (1, weights[0])}
    assert "cpu_cores" in server.fleet()["clients"]["n0"]["properties"]


@pytest.mark.parametrize(
    ("number", "reason"), [(signal.SIGKILL, "did not come back"), (signal.SIGSTOP, "was silent")]
)
def test_a_dead_or_frozen_client_costs_only_the_stall_timeout(federation, number, reason):
    server = federation.serve("--rounds=1", "--quorum=1", "--stall-timeout=3s")
    faulty = federation.swarm(server, prefix="z", milliseconds=1_000_000)
    steady = federation.swarm(server)
    server.wait_for_log("took the initial parameters")
    wait_for((server.path / "clients.json").exists)
    faulty.process.send_signal(number)
    assert steady.wait() == server.wait() == 0
    assert reason in server.rounds()[0]["rejected"][0]["reason"]


@pytest.mark.parametrize(
    ("keeps_sending", "is_shared"), [(False, False), (True, False), (True, True)]
)
def test_a_client_that_stops_reading_its_download_is_cut_off(
    federation, start_from_zeros, keeps_sending, is_shared
):
    """A chunk that waits to be sent keeps its whole model in the server's memory."""
    server = federation.serve("--min-clients=1", "--stall-timeout=2s", *start_from_zeros(16 << 20))
    # The starts of encoded messages. An answer and a fetch go on with the field of the task's id.
    hello, heartbeat, fetch, answer = b"\x0a\x12\x0a\x10", b"\x12\x00", b"\x1a\x02", b"\x2a\x02"
    outbox = queue.SimpleQueue()
    outbox.put(hello + bytes(16))

    def has_left():
        if keeps_sending:
            outbox.put(heartbeat)
        return " left: " in server.log()

    with grpc.insecure_channel(server.address, [("grpc.http2.bdp_probe", 0)]) as channel:
        join = channel.stream_stream("/fedagg.v1.Federation/Join")
        neighbour_outbox = queue.SimpleQueue()
        neighbour = join(iter(neighbour_outbox.get, None)) if is_shared else None
        call = join(iter(outbox.get, None))
        task_ids = (message[2:4] for message in call if message.startswith(b"\x2a"))
        outbox.put(answer + next(task_ids))
        fit = next(task_ids)
        outbox.put(fetch + fit)
        if keeps_sending:
            time.sleep(0.5)  # The download fills the stream's window.
            outbox.put(answer + fit)
        wait_for(has_left)
        assert ("it read nothing" if keeps_sending else "it was silent") in server.log()
        server.wait_for_log("waiting for clients for round 1")  # This comes 5 s later.
        outbox.put(None)
        with pytest.raises(grpc.RpcError, match="CANCELLED" if is_shared else "UNAVAILABLE") as cut:
            list(call)
        # A call that had stayed open would end with the server's reason.
        assert "--stall-timeout" not in cut.value.details()
        if is_shared:
            assert neighbour.is_active()
            neighbour_outbox.put(None)


def test_the_older_of_two_with_one_name_does_not_fight_back(federation):
    server = federation.serve()
    older = federation.swarm(server)
    server.wait_for_log("n0 joined")
    federation.swarm(server)
    assert older.wait() == 1
    assert "took the name" in older.log()


def test_a_client_gives_up_on_a_server_that_stays_away(federation):
    server = federation.serve()
    swarm = federation.swarm(server, patience=1)
    server.wait_for_log("n0 joined")
    server.kill()
    assert swarm.wait() == 1
    assert "the server did not come back" in swarm.log()


def test_a_model_too_large_for_flowers_stream_turns_away_only_its_clients(
    federation, start_from_zeros
):
    flags = ["--rounds=1", "--min-clients=1", "--max-message-size=2MiB"]
    server = federation.serve(*flags, *start_from_zeros(1 << 20))
    with pytest.raises(grpc.RpcError, match="needs a --max-message-size of at least"):
        federation.peer(server).expect("get_properties")
    assert federation.swarm(server).wait() == server.wait() == 0


@pytest.mark.parametrize("service", [b"", b"\n\x14fedagg.v1.Federation"])
def test_the_standard_health_service_answers(federation, service):
    with grpc.insecure_channel(federation.serve().address) as channel:
        check = channel.unary_unary("/grpc.health.v1.Health/Check")
        assert check(service, timeout=DEADLINE) == b"\x08\x01"  # SERVING
