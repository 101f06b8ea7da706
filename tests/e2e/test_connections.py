"""Many connections at once, with few file descriptors."""

import os
import resource
import select
import socket
import time
from contextlib import ExitStack

import pytest
from harness import DEADLINE, fedagg, wait_for

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"


@pytest.fixture(autouse=True)
def many_descriptors():
    _, hard = before = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < 4096:
        pytest.skip("the limit on open files is under 4,096")
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, before)


def with_descriptors(count):
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (count, count))}


def dial(server, stack, count, greeting=b""):
    host, port = server.address.split(":")
    sockets = [
        stack.enter_context(socket.create_connection((host, int(port)), DEADLINE))
        for _ in range(count)
    ]
    for each in sockets:
        each.sendall(greeting)
    return sockets


def closed_among(sockets):
    poll = select.poll()
    for each in sockets:
        poll.register(each, select.POLLRDHUP)
    return len(poll.poll(0))


def test_a_client_costs_one_descriptor(federation):
    server = federation.serve("--min-clients=101")
    server.wait_for_log("waiting for clients")
    folder = f"/proc/{server.process.pid}/fd"
    before = len(os.listdir(folder))
    federation.swarm(server, clients=100)
    wait_for(lambda: server.log().count(" joined") == 100)
    assert len(os.listdir(folder)) - before < 110


@pytest.mark.heavy
def test_clients_and_idle_connections_leave_descriptors_for_checkpoints(federation):
    server = federation.serve("--rounds=3", "--min-clients=400", **with_descriptors(1024))
    assert (
        "up to 784 clients fit, with a limit of 1024 open files"
        in server.wait_for_log("up to .*")[0]
    )
    with ExitStack() as stack:
        dial(server, stack, 1000)
        swarm = federation.swarm(server, clients=400)
        assert swarm.wait() == server.wait() == 0
    assert [len(record["accepted"]) for record in server.rounds()] == [400] * 3


def test_more_clients_than_descriptors_are_refused_at_the_start(tmp_path):
    flags = ["--listen=127.0.0.1:0", "--min-clients=1000", "--join-timeout=1s"]
    run = fedagg("serve", *flags, cwd=tmp_path, **with_descriptors(1024))
    assert run.returncode == 2
    assert "only 784 fit: raise the limit of 1024 open files" in run.stderr


@pytest.mark.parametrize("greeting", [b"", PREFACE], ids=["silent", "greeting"])
def test_a_flood_of_idle_connections_keeps_no_client_out(federation, greeting):
    flags = ["--rounds=1", "--properties-timeout=1h", "--memory-budget=16MiB"]
    server = federation.serve(*flags, **with_descriptors(1024))
    with ExitStack() as stack:
        dial(server, stack, 2000, greeting)
        assert federation.swarm(server, clients=2).wait() == server.wait() == 0
    assert server.log().count("turned away") == 20


@pytest.mark.parametrize("greeting", [b"", PREFACE], ids=["silent", "greeting"])
def test_a_crowd_that_is_slow_to_speak_is_not_cut(federation, greeting):
    server = federation.serve("--properties-timeout=1h")
    with ExitStack() as stack:
        crowd = dial(server, stack, 1000, greeting)
        time.sleep(4)  # Longer than the 3 s after which a newer connection may evict a stranger.
        assert closed_among(crowd) == 0


@pytest.mark.heavy
def test_a_thousand_clients_that_dial_at_once_all_join(federation):
    server = federation.serve("--rounds=1", "--min-clients=1000")
    swarms = [federation.swarm(server, clients=250, first=first) for first in range(0, 1000, 250)]
    assert server.wait() == 0
    assert [swarm.wait() for swarm in swarms] == [0] * 4
    assert len(server.rounds()[0]["accepted"]) == 1000
