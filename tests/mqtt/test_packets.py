"""Brokers that limit the size of a packet."""

import numpy as np
import pytest
from harness import wait_for
from services import Listener


def lora(folder, tensors):
    """Writes an initial model and returns its flag. Each tensor takes about 117 bytes in a Task."""
    stem = "base_model.model.model.layers.{}.self_attn.q_proj.lora_A.default.weight"
    arrays = {stem.format(i): np.zeros((2, 2), np.float32) for i in range(tensors)}
    np.savez(folder / "lora.npz", **arrays)
    return f"--initial-model={folder / 'lora.npz'}"


def test_a_list_of_tensors_that_is_larger_than_a_packet_trains_and_ends(brokered, tmp_path):
    brokered.use_broker("max_packet_size 131072")
    flags = ["--wait-for-commands", "--shutdown-timeout=3s", "--round-timeout=30s"]
    server = brokered.serve(*flags, "--evaluate-every=0", lora(tmp_path, 2240))
    here, away = brokered.swarm(server), brokered.swarm(server, prefix="z")
    server.ctl("train", "--rounds=2")
    assert [record["accepted"] for record in server.rounds()] == [["n0", "z0"]] * 2
    assert "warning" not in server.log() + here.log() + away.log()
    with brokered.away(away):
        server.ctl("stop")
        assert server.wait() == 0
    final = server.model()[0].flat[0]
    assert final > 0
    assert here.results() | away.results() == {"n0": (2, final), "z0": (2, final)}
    assert "ended while this client was away" in away.log()


@pytest.mark.parametrize(("clients", "omits_tensors"), [(2, False), (24, True)])
def test_many_copies_of_a_long_list_are_not_left_on_the_broker(
    brokered, tmp_path, clients, omits_tensors
):
    flags = ["--wait-for-commands", "--shutdown-timeout=3s", f"--min-clients={clients}"]
    server = brokered.serve(*flags, "--evaluate-every=0", lora(tmp_path, 8000))
    swarm = brokered.swarm(server, clients=clients)
    server.ctl("train", "--rounds=1")
    with brokered.away(swarm):
        server.ctl("stop")
        assert server.wait() == 0
        late = brokered.enter_context(Listener(brokered.broker, f"fedagg/v1/{brokered.run_id}/#"))

        def own_notices():
            notices = [down.get("notice", {}) for _, down in late.heard]
            return [notice for notice in notices if "download" in notice]

        wait_for(lambda: len(own_notices()) == clients)
        assert {bool(notice.get("omits_tensors")) for notice in own_notices()} == {omits_tensors}
    assert set(swarm.results().values()) == {(1, server.model()[0].flat[0])}


@pytest.mark.parametrize(
    ("setting", "tensors", "cause"),
    [
        ("max_packet_size 4096", 16_000, "does not fit the broker's packets"),
        ("message_size_limit 4096", 100, "Packet too large"),  # This limit is not announced.
    ],
)
def test_what_cannot_fit_ends_the_client_with_the_cause(
    brokered, tmp_path, setting, tensors, cause
):
    brokered.use_broker(setting)
    server = brokered.serve("--min-clients=1", lora(tmp_path, tensors))
    swarm = brokered.swarm(server)
    assert swarm.wait() == 1
    assert cause in swarm.log()
    assert cause in server.log()
    assert "dialling again" not in server.log()


def test_a_client_that_takes_no_parts_is_turned_away_alone(brokered, tmp_path):
    """The test knocks as a client of version 0.1.0 does."""
    brokered.use_broker("max_packet_size 131072")
    server = brokered.serve("--rounds=1", "--quorum=1", lora(tmp_path, 1200))
    swarm, wire = brokered.swarm(server), brokered.listen()

    def downs():
        return [down for topic, down in list(wire.heard) if topic.endswith("/down/old")]

    def heard(find):
        return wait_for(lambda: next(filter(None, map(find, downs())), None))

    topic, knock = f"fedagg/v1/{brokered.run_id}/up/old", {"hello": {"session": "A" * 22 + "=="}}
    wire.publish(topic, {"stream": 1, "knock": knock})
    wire.publish(
        topic, {"stream": 1, "knock": knock | {"ticket": heard(lambda d: d.get("ticket"))}}
    )
    task = heard(lambda down: down.get("message", {}).get("task"))
    wire.publish(topic, {"stream": 1, "sequence": 1, "message": {"answer": {"task": task["id"]}}})
    hangup = heard(lambda down: down.get("hangup"))
    assert hangup["refused"]
    assert "does not fit the broker's packets" in hangup["reason"]
    assert swarm.wait() == server.wait() == 0
    assert "warning" not in swarm.log()


def test_packets_that_are_too_small_for_any_run_are_refused_at_the_start(brokered):
    brokered.use_broker("max_packet_size 1000")
    server = brokered.serve("--join-timeout=5s")
    assert server.wait() == 1
    assert "maximum packet size is 1000 bytes" in server.log()
