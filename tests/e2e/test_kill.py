"""Kills the server with SIGKILL at random, seeded moments, and resumes the run."""

import random
import re
import time

import pytest
from harness import wait_for

ROUNDS = 12
METHODS = [
    ["--optimizer=fedadam"],
    ["--rule=centered-clipping", "--rule-option=tau=20", "--optimizer=fedyogi"],
    ["--rule=median", "--pre=bucketing", "--byzantine=1", "--clients-per-round=6"],
    ["--rule=multi-krum", "--byzantine=1", "--optimizer=fedavgm", "--memory-budget=16MiB"],
    ["--compress=int4", "--optimizer=fedavgm", "--clients-per-round=4"],
]
UNBROKEN = {}


def start(federation, flags):
    server = federation.serve(*flags)
    return server, federation.swarm(server, clients=7, size=20_000)


def results(run):
    return [(run.path / f"{name}.safetensors").read_bytes() for name in ("model", "best")]


@pytest.mark.faults
@pytest.mark.parametrize("seed", range(100))
def test_no_announced_round_is_lost_and_the_bytes_are_the_same(federation, seed):
    method = seed % len(METHODS)
    flags = [f"--rounds={ROUNDS}", "--min-clients=7", "--deterministic", *METHODS[method]]
    flags.append("--shutdown-timeout=2s")
    if method not in UNBROKEN:
        server, swarm = start(federation, flags)
        assert swarm.wait() == server.wait() == 0
        UNBROKEN[method] = results(server)

    generator = random.Random(seed)
    server, swarm = start(federation, flags)
    after = generator.randrange(ROUNDS - 2)
    wait_for(lambda: "CLIENT" in server.output() and server.output().count("updates") >= after)
    time.sleep(generator.uniform(0, 0.02))
    server.kill()
    announced = server.output().count("updates")

    again = federation.restart(server, *flags)
    assert again.wait() == 0
    resumed = re.search(r"resuming .* after round (\d+)", again.log())
    assert (int(resumed[1]) if resumed else 0) >= announced
    assert [(r["round"], r["status"]) for r in again.rounds()] == [
        (i + 1, "ok") for i in range(ROUNDS)
    ]
    assert results(again) == UNBROKEN[method]
    assert list(again.path.rglob("*.partial-*")) == []
    if announced < ROUNDS:
        assert {final for _, final in swarm.results().values()} == {again.model()[0][0]}


@pytest.mark.faults
@pytest.mark.parametrize("seed", range(20))
def test_asynchronous_rounds_count_each_update_once_across_a_kill(federation, seed):
    """A client's step is in its metrics, so the records say what the model must be."""
    flags = [f"--rounds={ROUNDS}", "--min-clients=7", "--concurrency=6", "--clients-per-round=3"]
    flags += ["--shutdown-timeout=2s", f"--compress={'bf16' if seed % 2 else 'none'}"]
    generator = random.Random(seed)
    server, _ = start(federation, flags)
    after = generator.randrange(ROUNDS - 2)
    wait_for(lambda: "CLIENT" in server.output() and server.output().count("updates") >= after)
    time.sleep(generator.uniform(0, 0.02))
    server.kill()
    announced = server.output().count("updates")

    again = federation.restart(server, *flags)
    assert again.wait() == 0
    resumed = re.search(r"resuming .* after round (\d+)", again.log())
    assert (int(resumed[1]) if resumed else 0) >= announced
    assert [record["round"] for record in again.rounds()] == list(range(1, ROUNDS + 1))
    expected, fits = 0, []
    for record in again.rounds():
        updates = record["fit"]["clients"]
        examples = sum(update["num_examples"] for update in updates.values())
        for name, staleness in record["staleness"].items():
            weight = updates[name]["num_examples"] / examples / (1 + staleness) ** 0.5
            expected += weight * updates[name]["metrics"]["step"]
            fits.append((name, record["round"] - staleness))
    assert len(set(fits)) == len(fits)
    assert again.model()[0] == pytest.approx(expected, rel=4e-3 if seed % 2 else 1e-5)
