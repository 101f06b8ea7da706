"""The server's peak memory."""

import numpy as np
import pytest
from harness import floats, wait_for

pytestmark = pytest.mark.heavy
MIB = 1 << 20


def peak_bytes_after_a_round(server):
    wait_for(lambda: "updates" in server.output())
    return server.status("VmHWM") << 10


def test_a_median_over_rows_of_four_times_the_budget(federation, start_from_zeros):
    budget, model = 64 * MIB, 8 * MIB
    flags = ["--rounds=2", "--min-clients=33", "--rule=median", f"--memory-budget={budget}"]
    server = federation.serve(*flags, "--backend=cpu", *start_from_zeros(model // 4))
    server.wait_for_log("waiting for clients")
    idle = server.status("VmRSS") << 10  # With one model.
    swarm = federation.swarm(server, clients=33)
    assert peak_bytes_after_a_round(server) < idle + model + budget
    assert swarm.wait() == server.wait() == 0
    expected = floats(0)
    for record in server.rounds():
        steps = floats(*(each["metrics"]["step"] for each in record["fit"]["clients"].values()))
        expected = np.median(expected + steps)
    assert (server.model()[0] == expected).all()


def test_a_clipped_mean_does_not_hold_its_updates(federation, start_from_zeros):
    """The default budget would let the server hold all 33 updates."""
    model = 8 * MIB
    flags = ["--rounds=2", "--min-clients=33", "--pre=clip", "--backend=cpu"]
    server = federation.serve(*flags, *start_from_zeros(model // 4))
    server.wait_for_log("waiting for clients")
    idle = server.status("VmRSS") << 10
    swarm = federation.swarm(server, clients=33)
    assert peak_bytes_after_a_round(server) < idle + 24 * model
    assert swarm.wait() == server.wait() == 0
    assert [len(record["scores"]) for record in server.rounds()] == [33, 33]


@pytest.mark.parametrize("clients", [5, 50])
@pytest.mark.parametrize("rule", ["fedavg", "median"])
def test_flower_uploads_at_once_stay_in_the_budget(federation, start_from_zeros, clients, rule):
    budget, model = 128 * MIB, 12 * MIB
    flags = [
        "--rounds=2",
        f"--min-clients={clients}",
        f"--memory-budget={budget}",
        f"--rule={rule}",
    ]
    server = federation.serve(*flags, "--backend=cpu", *start_from_zeros(model // 4))
    server.wait_for_log("waiting for clients")
    idle = server.status("VmRSS") << 10
    peers = [federation.peer(server).introduce(str(i)) for i in range(clients)]
    for peer in peers:
        peer.expect("fit")
    for peer in peers:
        peer.send_update(np.ones(model // 4, np.float32))
    assert peak_bytes_after_a_round(server) < idle + 3 * model + budget  # The next, and a sum.
    assert len(server.rounds()[0]["accepted"]) == clients


def test_flower_clients_that_are_still_training_hold_up_no_upload(federation, start_from_zeros):
    ones = np.ones(MIB, np.float32)
    flags = ["--rounds=1", "--min-clients=6", "--quorum=2", "--round-timeout=5s"]
    server = federation.serve(*flags, "--memory-budget=16MiB", *start_from_zeros(ones.size))
    peers = [federation.peer(server).introduce(name) for name in "abcdef"]
    for peer in peers:
        peer.expect("fit")
    for peer in peers[4:]:
        peer.send_update(ones)
    wait_for(lambda: "round 1/1" in server.output())
    assert server.rounds()[0]["accepted"] == ["e", "f"]


def test_old_versions_stay_in_the_budget(federation, start_from_zeros):
    """Each of 16 clients is still training from another version when the next round closes."""
    budget, model = 64 * MIB, 8 * MIB
    flags = ["--rounds=99", "--min-clients=1", "--concurrency=20", "--clients-per-round=1"]
    flags += [f"--memory-budget={budget}", "--backend=cpu"]
    server = federation.serve(*flags, *start_from_zeros(model // 4))
    server.wait_for_log("waiting for clients")
    idle = server.status("VmRSS") << 10
    fast, slow = federation.peer(server).introduce("fast"), []
    fast.expect("fit")
    for index in range(16):
        slow.append(federation.peer(server).introduce(str(index)))
        slow[-1].expect("fit")
        fast.send_update(np.full(model // 4, index + 1, np.float32))
        fast.expect("fit")
    assert server.status("VmHWM") << 10 < idle + 5 * model + budget
    slow[9].send_update(np.full(model // 4, 9 + 8**0.5, np.float32))  # It is 7 rounds stale.
    wait_for(lambda: "round 17/" in server.output())
    assert server.model()[0] == pytest.approx(17)
