"""Runs through a broker and a store that work correctly."""

import json
import signal
from contextlib import ExitStack

import pytest
import safetensors.numpy
from harness import DEADLINE, FEDAGG, Constant, exit_codes, floats, freeze, running, wait_for
from services import Gateway, Listener
from toy_apps import LEGACY_GAIN, legacy_app, sdk_client

LARGE = 9_000_001  # A model of this many floats is uploaded in three parts.


@pytest.mark.heavy
def test_fashion_mnist_gives_the_same_model_as_over_grpc(brokered):
    def train(way):
        server = brokered.serve("--rounds=5", "--min-clients=4", "--deterministic")
        flags = [f"--{key.replace('_', '-')}={value}" for key, value in way(server).items()]
        with ExitStack() as stack:
            commands = [
                [FEDAGG, "client", *flags, f"--name=site-{i}", f"--shard={i}/4"] for i in range(4)
            ]
            clients = [stack.enter_context(running(*command)) for command in commands]
            assert [client.wait(DEADLINE) for client in clients] == [0] * 4
        assert server.wait() == 0
        return server.rounds()[-1]["metrics"]["accuracy"], (
            server.path / "model.safetensors"
        ).read_bytes()

    accuracy, model = train(brokered.client_options)
    print("accuracy", accuracy)
    assert accuracy > 0.84
    assert (accuracy, model) == train(lambda server: {"server": server.address})


def test_all_three_kinds_of_client_share_a_round(brokered):
    server = brokered.serve("--rounds=1", "--min-clients=3")
    flower = brokered.flower(server, Constant("flower", [floats(9, 9, 9, 9)]))
    swarms = [
        brokered.swarm(server, prefix="m"),
        brokered.swarm(server, server=server.address, run_id=""),
    ]
    (final,) = {value for swarm in swarms for _, value in swarm.results().values()}
    assert (server.wait(), exit_codes([flower])) == (0, [0])
    assert server.rounds()[0]["accepted"] == ["flower", "m0", "n0"]
    assert final == server.model()[0][0]
    assert "cpu_cores" in server.fleet()["clients"]["m0"]["properties"]


@pytest.mark.heavy
def test_a_flower_app_gives_its_plan_and_trains(brokered, tmp_path):
    app = legacy_app(tmp_path / "app")
    server = brokered.serve(f"--flower-app={app}")
    url, flag = brokered.client_options(server)["server"], f"--run-id={brokered.run_id}"
    with (
        sdk_client(app, url, "partition-id=0", flag, "--name=a") as a,
        sdk_client(app, url, "partition-id=1", flag, "--name=b") as b,
    ):
        assert (server.wait(), a.wait(DEADLINE), b.wait(DEADLINE)) == (0, 0, 0)
    assert server.model()[0] == pytest.approx([10 + LEGACY_GAIN] * 3)


def test_only_the_selected_get_a_task_and_all_hear_of_the_end(brokered):
    wire = brokered.listen()
    flags = [
        "--rounds=6",
        "--min-clients=4",
        "--clients-per-round=2",
        "--evaluate-every=0",
        "--seed=1",
    ]
    server = brokered.serve(*flags)
    results = brokered.swarm(server, clients=4).results()
    assert server.wait() == 0
    wait_for(lambda: len(wire.tasks("FINISH")) == 4)
    down = f"fedagg/v1/{brokered.run_id}/down/"
    for record in server.rounds():
        number = {"integer": str(record["round"])}
        topics = [
            topic for topic, task in wire.tasks("FIT") if task["config"]["server_round"] == number
        ]
        assert sorted(topics) == [down + name for name in record["selected"]]
        examples = {name: fit["num_examples"] for name, fit in record["fit"]["clients"].items()}
        assert examples == {name: int(name[1]) + 1 for name in record["selected"]}
        assert len(examples) == 2
    for name, (fits, final) in results.items():
        assert fits == sum(name in record["selected"] for record in server.rounds())
        assert final == server.model()[0][0]
    assert len({task["id"] for _, task in wire.tasks("FIT")}) == 12
    assert max(len(json.dumps(envelope)) for _, envelope in wire.heard) < 2000


def test_no_name_reaches_anothers_topic(brokered):
    wire = brokered.listen()
    levels = {
        "a": "a",
        "a/": "a%2F",
        "+": "%2B",
        "#/": "%23%2F",
        "../a": "..%2Fa",
        "%2B": "%252B",
        "é": "%C3%A9",
    }
    server = brokered.serve("--rounds=1", f"--min-clients={len(levels)}")
    swarms = [brokered.swarm(server, prefix=prefix) for prefix in levels]
    assert [fits for swarm in swarms for fits, _ in swarm.results().values()] == [1] * len(levels)
    assert server.wait() == 0
    assert set(server.rounds()[0]["accepted"]) == {prefix + "0" for prefix in levels}
    wire.catch_up()
    wanted = [f"fedagg/v1/{brokered.run_id}/down/{level}0" for level in levels.values()]
    assert sorted(topic for topic, _ in wire.tasks("FIT")) == sorted(wanted)


def test_a_client_that_is_away_at_the_end_exits_0_with_the_model_when_it_returns(brokered):
    server = brokered.serve("--wait-for-commands", "--evaluate-every=0", "--shutdown-timeout=2s")
    here, away = brokered.swarm(server), brokered.swarm(server, prefix="z")
    server.ctl("train", "--rounds=1")
    with brokered.away(away):
        server.ctl("stop")
        assert (server.wait(), here.wait()) == (0, 0)
    assert away.results() == {"z0": (1, server.model()[0][0])}
    assert "ended while this client was away" in away.log()


def test_the_server_waits_for_a_goodbye(brokered):
    wire = brokered.listen()
    server = brokered.serve("--wait-for-commands", "--min-clients=1")
    swarm = brokered.swarm(server)
    server.ctl("start")
    freeze(swarm.process)
    with running(FEDAGG, "ctl", "stop", server.path) as stop:
        wait_for(lambda: wire.tasks("FINISH"))
        beats = len(wire.heard)
        wait_for(lambda: len(wire.heard) > beats)
        assert wire.heard[-1][1]["message"] == {"heartbeat": {}}
        swarm.process.send_signal(signal.SIGCONT)
        assert (stop.wait(DEADLINE), swarm.wait(), server.wait()) == (0, 0, 0)
    assert (server.path / "checkpoints/finished").exists()


def test_a_client_that_is_away_when_the_run_fails_hears_of_that(brokered):
    flags = ["--min-clients=2", "--join-timeout=12s", "--stall-timeout=4s"]
    server = brokered.serve(*flags)
    swarm = brokered.swarm(server)
    server.wait_for_log("n0 joined")
    with brokered.away(swarm):
        assert server.wait() == 1
    assert swarm.wait() == 1
    assert "ended while this client was away" in swarm.log()
    assert "the run failed" in swarm.log()


@pytest.mark.parametrize("outcome", [0, 1])
def test_a_new_client_waits_for_its_own_server_when_a_run_id_is_used_again(brokered, outcome):
    flags = ["--rounds=1", "--min-clients=1"]
    earlier = brokered.serve(*flags, *["--join-timeout=100ms"] * outcome)
    if outcome == 0:
        assert brokered.swarm(earlier).wait() == 0
    assert earlier.wait() == outcome
    wire = brokered.listen()
    early = brokered.swarm(None)
    # The client knocks twice a second. If it accepted the old notice, it would exit after 3 s.
    wait_for(lambda: early.process.poll() is not None or len(wire.heard) > 10)
    assert early.process.poll() is None
    server = brokered.serve(*flags)
    assert early.results()["n0"][0] == 1
    assert server.wait() == 0


def test_a_broker_that_retains_nothing_gets_a_warning_at_the_start(brokered):
    brokered.use_broker("retain_available false")
    server = brokered.serve("--rounds=1", "--min-clients=1")
    server.wait_for_log("through the broker")
    assert "keeps no retained messages" in server.log()
    assert brokered.swarm(server).wait() == server.wait() == 0


def test_a_model_is_uploaded_once_in_parts_and_old_objects_go(brokered, store):
    gateway = brokered.enter_context(Gateway(store))
    server = brokered.serve(
        "--wait-for-commands", "--min-clients=3", "--shutdown-timeout=3s", f"--s3={gateway.url}"
    )
    swarm = brokered.swarm(server, clients=3, size=LARGE)
    server.ctl("train", "--rounds=2")
    wait_for(lambda: [name[:13] for name in store.objects(brokered.run_id)] == ["model-000002-"])
    with brokered.away(swarm):
        server.ctl("stop")
        assert server.wait() == 0
    assert swarm.wait() == 0
    assert [gateway.count("PUT", f"/model-00000{number}") for number in range(3)] == [3] * 3
    assert gateway.count("PUT", "/update-", "partNumber=") == 3 * (1 + 2 * 3)

    with Listener(brokered.broker, f"fedagg/v1/{brokered.run_id}/down/n0") as latecomer:
        ((_, down),) = wait_for(lambda: latecomer.heard)
    with store.connect() as connection:
        _, _, host, path = down["notice"]["download"]["link"]["url"].split("/", 3)
        connection.request("GET", "/" + path, headers={"Host": host})
        stored = safetensors.numpy.load(connection.getresponse().read())
    assert (stored["w"] == server.model()[0]).all()
    assert len(store.objects(brokered.run_id)) == 1


def test_a_start_removes_what_a_crash_left_and_nothing_else(brokered, store):
    store.send("PUT", f"/models/fedagg-v1/{brokered.run_id}0/model")
    server = brokered.serve("--min-clients=1")
    swarm = brokered.swarm(server, milliseconds=1_000_000)
    wait_for(lambda: any("model" in name for name in store.objects(brokered.run_id)))
    server.kill()
    swarm.kill()
    brokered.restart(server).wait_for_log("through the broker")
    assert store.objects(brokered.run_id) == []
    assert len(store.objects(f"{brokered.run_id}0")) == 1


@pytest.mark.heavy
def test_updates_stream_within_the_memory_budget(brokered):
    model, budget = 32 << 20, 64 << 20
    server = brokered.serve(
        "--wait-for-commands", "--min-clients=12", "--rule=median", f"--memory-budget={budget}"
    )
    server.wait_for_log("through the broker")
    idle = server.status("VmRSS") << 10
    brokered.swarm(server, clients=12, size=model // 4)
    server.ctl("train", "--rounds=2")
    assert (server.status("VmHWM") << 10) - idle < budget + 2 * model
