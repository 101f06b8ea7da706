"""Changes that others make to a run folder lose no data, and departed clients slow no round."""

import json
import shutil
import signal

import pytest
from harness import STEERED, floats, freeze, wait_for


def files_of(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}


@pytest.mark.parametrize(
    "name", ["model.safetensors", "best.safetensors", "saved/000002.safetensors"]
)
def test_writing_over_a_model_harms_no_other_file(federation, name):
    server = federation.serve(*STEERED, "--rounds=2")
    swarm = federation.swarm(server, clients=2)
    for step in ("train", "save", "stop"):
        server.ctl(step)
    assert swarm.wait() == server.wait() == 0
    assert server.rounds()[-1]["best"]["round"] == 2
    before = files_of(server.path)
    (server.path / name).write_bytes(b"another model")
    assert files_of(server.path) == before | {server.path / name: b"another model"}


@pytest.mark.parametrize("is_training", [False, True])
def test_an_old_server_leaves_a_new_run_of_the_same_name_alone(
    federation, start_from_zeros, is_training
):
    old = federation.serve("--min-clients=1", *start_from_zeros())
    old.wait_for_log("waiting for clients")
    if is_training:
        peer = federation.peer(old).introduce("a")
        peer.expect("fit")
    freeze(old.process)
    shutil.rmtree(old.path)

    new = federation.serve(*STEERED, out=old.path)
    federation.swarm(new, clients=2)
    new.ctl("train", "--rounds=1")
    before = files_of(new.path)
    if is_training:
        peer.send_update(floats(1))
    old.process.send_signal(signal.SIGCONT)
    if is_training:
        peer.leave_when_told()
    assert old.wait() == 1
    assert "was removed or replaced" in old.log().splitlines()[-1]
    assert "to resume" not in old.log()
    assert files_of(new.path) == before


def join_and_leave(federation, server, names):
    for name in names:
        peer = federation.peer(server).introduce(name, site=name)
        server.wait_for_log(f"{name} (re)?joined")
        peer.close()
    wait_for(lambda: all(f"{name} left" in server.log() for name in names))


def test_names_that_have_gone_cost_no_round_and_keep_their_history(federation):
    gone = [f"gone-{i}" for i in range(100)]
    first = federation.serve(*STEERED)
    join_and_leave(federation, first, gone)
    swarm = federation.swarm(first, clients=2)
    first.ctl("train", "--rounds=3")
    checkpoint = json.loads((first.path / "checkpoints/000003.json").read_text())
    assert list(checkpoint["clients"]) == ["n0", "n1"]
    assert first.rounds()[-1]["selection"]["passed_over"] == {}
    assert first.fleet()["clients"]["n0"]["accepted"] == 3
    assert len(first.state()["clients"]) == len(first.fleet()["clients"]) == 102
    assert first.metrics()['clients{state="away"}'] == 100

    first.kill()
    (first.path / "clients.json").unlink()
    second = federation.restart(first, *STEERED)
    join_and_leave(federation, second, ["gone-7"])
    second.ctl("train", "--rounds=1")
    second.ctl("stop")
    assert swarm.wait() == second.wait() == 0
    history = second.fleet()["clients"]
    assert {name: history[name]["properties"]["site"] for name in gone} == {
        name: name for name in gone
    }
    assert [history[name]["joins"] for name in ("gone-6", "gone-7")] == [1, 2]
    assert (second.path / "checkpoints/retired.jsonl").read_text().count("\n") == 100
