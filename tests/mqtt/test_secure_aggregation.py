"""Secure aggregation between real processes, over gRPC and through a broker."""

import numpy as np
import pytest
from harness import (
    DEADLINE,
    FEDAGG,
    STEERED,
    Constant,
    exit_codes,
    fedagg,
    floats,
    running,
    wait_for,
)

SECURE = ["--secure-aggregation", "--evaluate-every=0"]


@pytest.fixture(params=["federation", "brokered"])
def sites(request):
    return request.getfixturevalue(request.param)


class Sender(Constant):
    def get_parameters(self, config):
        return [np.zeros_like(tensor) for tensor in self.tensors[:-1]] + [floats(0, -np.inf)]


def test_the_mean_of_every_kind_of_tensor_is_the_plain_one_within_the_quantisation(sites):
    random = np.random.default_rng(0)

    def update():
        return [
            random.normal(0, 0.1, 700_001),
            random.normal(0, 1e4, (3, 5)).astype(np.float32),
            random.normal(0, 1, 9).astype(np.float16),
            (random.normal(0, 1, 4) * 1j + 1).astype(np.complex64),
            random.integers(-100, 100, 7).astype(np.int8),
            np.array(random.integers(10**6)),
            np.zeros((0, 4), np.float32),
            floats(random.random(), -np.inf),
        ]

    clients = [Sender(f"n{i}", update(), examples) for i, examples in enumerate((7, 100, 2000))]
    server = sites.serve(*SECURE, "--rounds=1", "--min-clients=3")
    processes = [sites.native(server, c, name=c.properties["name"]) for c in clients]
    assert server.wait() == 0
    assert exit_codes(processes) == [0] * 3
    for i, got in enumerate(server.model()):
        tensors = [client.tensors[i] for client in clients]
        assert got.dtype == tensors[0].dtype
        mean = sum(
            c.examples / 2107 * t.astype(np.result_type(t, float))
            for c, t in zip(clients, tensors, strict=True)
        )
        largest = max(np.abs(t[np.isfinite(t)]).max(initial=1) for t in tensors)
        error = 3 / 2 * 16 * float(largest) * 2**-30  # Each client rounds to half a unit.
        if got.dtype.kind == "i":
            np.testing.assert_allclose(got, mean, rtol=0, atol=0.5 + error)
        else:
            np.testing.assert_allclose(got, mean, rtol=np.finfo(got.dtype).eps, atol=error)


def test_a_process_may_die_in_each_stage(sites, start_from_zeros):
    flags = ["--rounds=2", "--min-clients=10", "--stall-timeout=5s", *start_from_zeros(50_000)]
    server = sites.serve(*SECURE, *flags)
    steady = sites.swarm(server, clients=7)
    stages = ("share", "mask", "unmask")
    dying = [sites.swarm(server, first=7 + i, die_at=stage) for i, stage in enumerate(stages)]
    assert server.wait() == steady.wait() == 0
    assert [swarm.wait() for swarm in dying] == [9] * 3
    first, second = server.rounds()
    assert first["accepted"] == [*second["accepted"], "n9"]
    expected = first["fit"]["metrics"]["step"] + second["fit"]["metrics"]["step"]
    np.testing.assert_allclose(server.model()[0], expected, rtol=1e-6)


def test_a_killed_server_resumes_with_the_same_groups(sites, start_from_zeros):
    flags = [*SECURE, "--rounds=2", "--min-clients=4", "--stall-timeout=20s", *start_from_zeros(9)]
    first = sites.serve(*flags)
    steady = sites.swarm(first, clients=3)
    assert sites.swarm(first, first=3, die_at="unmask").wait() == 9
    first.kill()
    second = sites.restart(first, *flags)
    returned = sites.swarm(second, first=3)
    assert second.wait() == steady.wait() == returned.wait() == 0
    done = [record for record in second.rounds() if record["status"] == "ok"]
    assert [len(record["accepted"]) for record in done] == [4, 4]
    expected = sum(record["fit"]["metrics"]["step"] for record in done)
    np.testing.assert_allclose(second.model()[0], expected, rtol=1e-6)
    assert fedagg("verify", second.path).returncode == 0


@pytest.mark.parametrize(
    ("flags", "demand", "reason"),
    [
        ([], {"secure_aggregation": True}, "the server has no --secure-aggregation"),
        (SECURE, {"min_cohort": 5}, "it demands a sum of at least 5 clients"),
    ],
)
def test_a_python_client_can_make_demands(sites, start_from_zeros, flags, demand, reason):
    server = sites.serve(*flags, "--rounds=1", "--min-clients=4", *start_from_zeros(1))
    sites.swarm(server, clients=3)
    sites.native(server, Constant("wary", [floats(1000)]), name="wary", **demand)
    assert server.wait() == 0
    ((rejected,),) = (record["rejected"] for record in server.rounds())
    assert rejected["client"] == "wary"
    assert reason in rejected["reason"]
    assert server.model()[0] < 1


def test_a_round_waits_for_a_site_that_the_others_demand(sites, start_from_zeros):
    server = sites.serve(*SECURE, *STEERED, "--min-clients=3", *start_from_zeros(1))

    def join(name):
        return sites.native(server, Constant(name, [floats(3)]), name=name, min_cohort=3)

    *_, last = (join(name) for name in "abc")
    server.ctl("train", "--rounds=1")
    last.kill()
    server.wait_for_log("c left")
    with running(FEDAGG, "ctl", "train", server.path, "--rounds=1") as command:
        wait_for(lambda: "demands a sum of at least 3" in (server.state()["waiting_for"] or ""))
        join("c")
        assert command.wait(DEADLINE) == 0
    assert [record["accepted"] for record in server.rounds()] == [["a", "b", "c"]] * 2


def test_a_change_to_a_frozen_tensor_is_reported(federation):
    server = federation.serve(*SECURE, "--rounds=1", "--frozen=1")
    for name in "ab":
        federation.native(server, Constant(name, [floats(3), floats(5)]), name=name)
    assert server.wait() == 0
    assert [tensor.tolist() for tensor in server.model()] == [[3], [0]]
    assert "that tensor is frozen" in server.log()


def test_a_client_of_flowers_protocol_is_turned_away(federation):
    server = federation.serve(*SECURE)
    federation.flower(server, Constant("a", [floats(1)]))
    server.wait_for_log("turned away .*needs a current fedagg SDK")
