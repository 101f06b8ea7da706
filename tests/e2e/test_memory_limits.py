"""The default memory budget, under each kind of limit."""

import re
import resource
import shlex
import subprocess

import grpc
import numpy as np
import pytest
from flwr.common import FitRes, GetParametersRes, ndarrays_to_parameters, serde
from flwr.proto.transport_pb2 import ClientMessage
from harness import FEDAGG, OK, Constant, wait_for

# A sanitizer cannot start under a memory limit.
pytestmark = pytest.mark.heavy
MIB = 1 << 20
OWN_LIMITS = {"address space": resource.RLIMIT_AS, "data": resource.RLIMIT_DATA}


@pytest.fixture
def limited(tmp_path):
    """A function that returns the options to start a server under a memory limit.

    The control group is a fake in a separate mount namespace, and enforces nothing. So a test must
    check the server's peak memory itself.
    """

    def options(kind, size):
        if kind in OWN_LIMITS:
            return {"preexec_fn": lambda: resource.setrlimit(OWN_LIMITS[kind], (size, size))}
        (group := tmp_path / "group").mkdir()
        (group / "memory.max").write_text(f"{size}\n")
        mounted = f'mount --bind {shlex.quote(str(group))} /sys/fs/cgroup && exec "$0" "$@"'
        command = ["unshare", "--map-root-user", "--mount", "sh", "-c", mounted, str(FEDAGG)]
        if subprocess.run([*command, "--version"], capture_output=True).returncode != 0:
            pytest.skip("no mount namespace can be made")
        (program := tmp_path / "in-group").write_text(
            f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n'
        )
        program.chmod(0o755)
        return {"program": program}

    return options


def parameters_message(*tensors):
    result = GetParametersRes(OK, ndarrays_to_parameters(tensors))
    return ClientMessage(
        get_parameters_res=serde.get_parameters_res_to_proto(result)
    ).SerializeToString()


def update_message(*tensors):
    result = FitRes(OK, ndarrays_to_parameters(tensors), 1, {})
    return ClientMessage(fit_res=serde.fit_res_to_proto(result)).SerializeToString()


@pytest.mark.parametrize("kind", ["control group", *OWN_LIMITS])
def test_50_flower_clients_of_100_megabytes_finish_a_median_in_2_gigabytes(
    federation, limited, kind
):
    limit, size = 2_000_000_000, 25_000_000
    server = federation.serve(
        "--rounds=1", "--min-clients=50", "--rule=median", **limited(kind, limit)
    )
    assert kind in server.wait_for_log("the memory budget is .*")[0]
    peers = [federation.peer(server).introduce(f"{i:02}", cpu_cores=50 - i) for i in range(50)]
    ramp = np.arange(size, dtype=np.float32) % 1000
    first = parameters_message(ramp)
    for peer in peers[:3]:
        peer.expect("get_parameters")
        peer.send(first)
    updates = [update_message(ramp + step) for step in (1, 2, 7)]
    for peer in peers:
        peer.expect("fit")
    for i, peer in enumerate(peers):
        peer.send(updates[i % 3])
    peers[0].expect("evaluate")
    assert server.status("VmHWM") << 10 < 0.9 * limit
    for peer in peers:
        peer.close()
    assert server.wait() == 0
    assert len(server.rounds()[0]["accepted"]) == 50
    assert np.array_equal(server.model()[0], ramp + 2)


@pytest.mark.parametrize(
    "flags",
    [
        ["--rule=fedavg"],
        ["--rule=median"],
        ["--rule=multi-krum", "--byzantine=1", "--pre=nnm"],
        ["--rule=centered-clipping", "--rule-option=tau=10", "--optimizer=fedadam"],
    ],
    ids=lambda flags: flags[0],
)
@pytest.mark.parametrize("has_parameters", [True, False])
def test_spills_without_address_space_give_the_same_bytes(
    federation, limited, flags, has_parameters
):
    random = np.random.default_rng(0)
    make = Constant if has_parameters else WithoutParameters
    clients = [
        make(
            name,
            [
                random.random(2_500_001, np.float32),
                random.integers(0, 99, 700_001),
                random.random(5),
            ],
        )
        for name in "abcde"
    ]
    flags = [*flags, "--rounds=2", "--deterministic", "--memory-budget=16MiB", "--buffers=none"]
    mapped = federation.run(clients, *flags)
    unmapped = federation.run(clients, *flags, **limited("address space", 4096 * MIB))
    for one, other in zip(mapped.model(), unmapped.model(), strict=True):
        assert one.any()
        assert np.array_equal(one, other)


class WithoutParameters(Constant):
    def get_parameters(self, config):
        return []


def test_native_clients_spill_more_than_the_address_space_holds(federation, limited):
    flags = ["--rounds=1", "--min-clients=30", "--rule=median"]
    server = federation.serve(*flags, **limited("address space", 1024 * MIB))
    swarm = federation.swarm(server, clients=30, size=12 * MIB)
    assert swarm.wait() == server.wait() == 0
    steps = [each["metrics"]["step"] for each in server.rounds()[0]["fit"]["clients"].values()]
    assert len(steps) == 30
    assert np.allclose(server.model()[0], np.median(steps))


def test_fedavg_goes_on_in_an_address_space_of_ten_models(federation, limited, start_from_zeros):
    size, rounds = 25 * MIB, 10
    flags = [f"--rounds={rounds}", "--min-clients=3", *start_from_zeros(size)]
    server = federation.serve(*flags, **limited("address space", 1000 * MIB))
    peers = [federation.peer(server).introduce(name) for name in "abc"]
    update = update_message(np.full(size, 7, np.float32))
    for _ in range(rounds):
        for peer in peers:
            peer.expect("fit")
        for peer in peers:
            peer.send(update)
    for peer in peers:
        peer.leave_when_told()
    assert server.wait() == 0
    assert [len(record["accepted"]) for record in server.rounds()] == [3] * rounds
    assert np.all(server.model()[0] == 7)


def test_a_deterministic_run_has_the_same_bytes_in_any_memory(federation, limited):
    flags = ["--rounds=1", "--min-clients=12", "--deterministic", "--rule=geometric-median"]
    models = []
    for options in ({}, limited("control group", 128 * MIB)):
        server = federation.serve(*flags, **options)
        assert federation.swarm(server, clients=12, size=2 * MIB).wait() == server.wait() == 0
        models.append(server.model()[0])
    assert np.array_equal(*models)


def test_a_model_that_cannot_fit_is_a_clear_error(federation, limited, start_from_zeros):
    flags = ["--min-clients=1", "--optimizer=fedadam", *start_from_zeros(10 * MIB)]
    server = federation.serve(*flags, **limited("control group", 256 * MIB))
    federation.swarm(server)
    assert server.wait() == 1
    assert re.search(
        "out of memory: .* needs 320 MiB .* control group's limit of 256 MiB", server.log()
    )


def test_a_first_model_past_the_limit_costs_only_its_client(federation, limited):
    server = federation.serve("--rounds=1", "--quorum=1", **limited("control group", 256 * MIB))
    huge = federation.peer(server).introduce("huge", cpu_cores=10_000)
    federation.swarm(server, size=40 * MIB)
    huge.expect("get_parameters")
    huge.send(bytes(1024 * MIB))
    with pytest.raises(grpc.RpcError, match="that fit in the server's memory"):
        huge.expect("fit")
    server.wait_for_log("n0: its model of 160 MiB is over the 102.4 MiB that fit")


def test_memory_that_runs_out_is_a_message_and_no_crash(federation, limited, start_from_zeros):
    flags = ["--min-clients=1", "--memory-budget=none", *start_from_zeros()]
    server = federation.serve(*flags, **limited("data", 512 * MIB))
    peer = federation.peer(server).introduce("a")
    peer.expect("fit")
    peer.send(bytes(1024 * MIB))
    assert server.wait() == 1
    assert "out of memory" in server.log().splitlines()[-1]
    assert "the memory budget is" not in server.log()
    wait_for((server.path / "checkpoints/000000.json").exists)
