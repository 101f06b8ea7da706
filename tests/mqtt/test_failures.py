"""Faults: repeated or reordered messages, errors from the store, and a restart of each party."""

import collections
import os
import random
import shutil
import signal
import threading

import pytest
from harness import wait_for
from services import KEYS, Gateway, Listener, Store, error

STEADY = ["--rounds=4", "--min-clients=2", "--deterministic"]
LARGE = 5_000_000  # A model of this many floats is uploaded in two parts.


def outcome(server, swarm):
    """Returns results that would differ if a message had been handled twice or not at all."""
    results = swarm.results()
    assert server.wait() == 0
    return (
        results,
        [r["accepted"] for r in server.rounds() if r["status"] == "ok"],
        server.model()[0].tobytes(),
    )


def undisturbed(brokered, **options):
    server = brokered.serve(*STEADY, "--run-id=undisturbed")
    return outcome(
        server, brokered.swarm(server, server=server.address, run_id="", clients=2, **options)
    )


def test_repeated_late_reordered_and_foreign_messages_have_no_effect(brokered):
    """The clients use another run id, so the test forwards every message between the two ids."""
    ours, theirs = f"/{brokered.run_id}/", "/theirs/"
    wire = brokered.listen()
    earlier = brokered.serve(*STEADY)
    outcome(earlier, brokered.swarm(earlier, clients=2))
    wire.catch_up()
    history = [(t.replace(ours, theirs) if "/up/" not in t else t, e) for t, e in wire.heard]
    chance, held, swaps = random.Random(1), {}, []

    def intercept(forwarder, topic, envelope):
        if ours + "down/" not in topic and theirs + "up/" not in topic:
            return
        topic = topic.replace(ours, theirs) if "/down/" in topic else topic.replace(theirs, ours)
        # Hold these messages back. Another message soon follows each of them, and overtakes it.
        message = envelope.get("message", {})
        if "welcome" in message or message.get("fetch", {}).get("offset") == "16":
            held[topic] = envelope
            return
        sent = [envelope, envelope]
        if topic in held:
            sent.append(held.pop(topic))
            swaps.append(topic)
        history.extend((topic, each) for each in sent)
        for old in [*((topic, each) for each in sent), *chance.sample(history, 5)]:
            forwarder.publish(*old)

    server = brokered.serve(*STEADY)
    server.wait_for_log("through the broker")
    brokered.enter_context(Listener(brokered.broker, "fedagg/v1/#", on_message=intercept))
    swarm = brokered.swarm(server, run_id="theirs", clients=2)
    assert outcome(server, swarm) == undisturbed(brokered)
    assert len(swaps) >= 8
    assert "warning" not in server.log() + swarm.log()


def test_a_whole_run_played_again_brings_no_client(brokered):
    wire = brokered.listen()
    server = brokered.serve("--wait-for-commands", "--min-clients=1", "--http=127.0.0.1:0")
    swarm = brokered.swarm(server)
    server.ctl("train", "--rounds=1")
    swarm.kill()
    server.wait_for_log("n0 left")
    wire.catch_up()
    wire.close()
    with Listener(brokered.broker, "nothing") as player:
        for topic, envelope in wire.heard:
            if "/up/" in topic:
                for payload in (envelope, b"\xff", b"[]", b"[" * 100_000, b'{"stream": -1}'):
                    assert player.may_publish(topic, payload)
    brokered.swarm(server, prefix="after")
    server.wait_for_log("after0 joined")
    assert "rejoined" not in server.log()
    assert server.log().count("joined") == 2


def test_a_last_will_reports_a_dead_client_long_before_its_silence_would(brokered):
    wire = brokered.listen()
    server = brokered.serve("--rounds=1", "--quorum=1", "--stall-timeout=1h")
    doomed, steady = (
        brokered.swarm(server, prefix="z", milliseconds=1_000_000),
        brokered.swarm(server),
    )
    wait_for(lambda: len(wire.tasks("FIT")) == 2)
    doomed.kill()
    assert steady.wait() == server.wait() == 0
    assert "its last will came" in server.rounds()[0]["rejected"][0]["reason"]


@pytest.mark.parametrize("victim", ["broker", "store", "server"])
def test_a_restart_in_mid_round_loses_nothing(brokered, tmp_path, victim):
    if victim == "store":
        brokered.store = brokered.enter_context(Store(tmp_path / "store")).start()
    wire = brokered.listen()
    flags = [*STEADY, "--stall-timeout=8s"]
    server = brokered.serve(*flags)
    swarm = brokered.swarm(server, clients=2, size=LARGE, milliseconds=300)
    wait_for(lambda: len(wire.tasks("FIT")) > 4 and "grant" in wire.heard[-1][1])
    committed = server.rounds()
    if victim == "server":
        server.kill()
        server = brokered.restart(server, *flags)
    else:
        getattr(brokered, victim).close()
        getattr(brokered, victim).start()
    assert outcome(server, swarm) == undisturbed(brokered, size=LARGE)
    assert server.rounds()[: len(committed)] == committed != []


def test_clients_wait_for_a_server_that_is_not_up_or_was_stopped(brokered):
    swarm = brokered.swarm(None, clients=2, milliseconds=300)
    server = brokered.serve(*STEADY)
    wait_for((server.path / "rounds.jsonl").exists)
    server.process.send_signal(signal.SIGTERM)
    assert server.wait() == 1
    assert outcome(brokered.restart(server, *STEADY), swarm) == undisturbed(brokered)


def test_transient_errors_of_the_store_are_retried_silently(brokered, store):
    tries = collections.Counter()

    def intercept(request, forward):
        key = request.command, request.path
        tries[key] += 1
        if request.command == "GET" and "Range" in request.headers:
            status, etag, body = forward()
            if request.headers["Range"].startswith("bytes=0-"):
                request.claimed_length, body = len(body), body[: len(body) // 2]
            return status, etag, body
        if tries[key] > 1:
            return forward()
        if request.command == "POST" and "uploadId" in request.path:
            return error(200, "InternalError")
        return [error(503, "SlowDown"), error(500, "InternalError"), error(400, "RequestTimeout")][
            len(tries) % 3
        ]

    gateway = brokered.enter_context(Gateway(store, intercept))
    server = brokered.serve(*STEADY, f"--s3={gateway.url}")
    swarm = brokered.swarm(server, clients=2, size=LARGE)
    assert outcome(server, swarm) == undisturbed(brokered, size=LARGE)
    assert "warning" not in server.log() + swarm.log()


@pytest.mark.parametrize("kind", ["update", "model"])
def test_a_damaged_object_is_never_used(brokered, store, kind):
    damaged = []

    def intercept(request, forward):
        status, etag, body = forward()
        if status == 206 and f"/{kind}-" in request.path and not damaged:
            damaged.append(request.path)
            body = body[:-3] + bytes([body[-3] ^ 1]) + body[-2:]
        return status, etag, body

    gateway = brokered.enter_context(Gateway(store, intercept))
    server = brokered.serve(*STEADY, f"--s3={gateway.url}")
    swarm = brokered.swarm(server, clients=2, size=600_000)
    assert outcome(server, swarm) == undisturbed(brokered, size=600_000)
    assert "does not match its checksum" in server.log() + swarm.log()


def test_a_damaged_final_model_does_not_keep_a_late_client_from_ending(brokered, store):
    ended = threading.Event()

    def intercept(request, forward):
        status, etag, body = forward()
        if status == 206 and ended.is_set():
            body = body[:-1] + bytes([body[-1] ^ 1])
        return status, etag, body

    gateway = brokered.enter_context(Gateway(store, intercept))
    flags = ["--min-clients=1", "--evaluate-every=0", "--shutdown-timeout=2s"]
    server = brokered.serve("--wait-for-commands", *flags, f"--s3={gateway.url}")
    swarm = brokered.swarm(server)
    server.ctl("train", "--rounds=1")
    with brokered.away(swarm):
        server.ctl("stop")
        assert server.wait() == 0
        ended.set()
    assert swarm.wait() == 0
    assert "checksum" in swarm.log()
    assert "so it gets no final model" in swarm.log()


@pytest.mark.parametrize("options", [{}, {"share_errors": 1}], ids=["private", "shared"])
def test_a_permanent_refusal_is_not_retried_and_its_cause_stays_at_the_site(
    brokered, store, options
):
    def intercept(request, forward):
        return error(403, "AccessDenied") if "/update-" in request.path else forward()

    gateway = brokered.enter_context(Gateway(store, intercept))
    server = brokered.serve("--min-clients=1", f"--s3={gateway.url}")
    swarm = brokered.swarm(server, **options)
    assert swarm.wait() == 1
    assert "403 AccessDenied" in swarm.log()
    told = server.wait_for_log("cut its stream: (.*)\n")[1]
    assert ("403 AccessDenied" in told) == bool(options)
    assert gateway.count("PUT", "/update-") == 1


def test_a_model_that_the_store_loses_is_put_there_again(brokered, store):
    server = brokered.serve("--wait-for-commands", "--min-clients=1")
    first = brokered.swarm(server)
    server.ctl("train", "--rounds=1")
    first.kill()
    (lost,) = (store.folder / "data/models/fedagg-v1" / brokered.run_id).glob("model-000001-*")
    shutil.rmtree(lost)
    brokered.swarm(server)
    server.wait_for_log("n0 rejoined")
    server.ctl("train", "--rounds=1")
    assert "putting the model in the store again" in server.log()


def test_a_download_that_stands_still_costs_only_the_stall_timeout(brokered, store):
    released = threading.Event()

    def intercept(request, forward):
        if request.command == "GET":
            released.wait()
        return forward()

    gateway = brokered.enter_context(Gateway(store, intercept))
    brokered.callback(released.set)
    flags = ["--rounds=1", "--quorum=1", "--evaluate-every=0"]
    server = brokered.serve(*flags, "--stall-timeout=3s", "--round-timeout=1h")
    brokered.swarm(server)
    brokered.swarm(server, prefix="z", s3=gateway.url, env=os.environ | KEYS)
    server.wait_for_log("z0 left: its download made no progress")
    wait_for((server.path / "rounds.jsonl").exists)
    (record,) = wait_for(lambda: [r for r in server.rounds() if r["status"] == "ok"])
    assert (record["selected"], record["accepted"]) == (["n0", "z0"], ["n0"])
    # The upper limit leaves time for a slow machine, and is still far below the round timeout.
    assert 3 <= record["seconds"]["fit"] < 60


def test_a_silent_store_does_not_keep_a_server_from_stopping(brokered, store):
    released = threading.Event()
    released.set()
    gateway = brokered.enter_context(
        Gateway(store, lambda _, forward: released.wait() and forward())
    )
    brokered.callback(released.set)
    server = brokered.serve(f"--s3={gateway.url}")
    server.wait_for_log("through the broker")
    released.clear()
    server.process.terminate()
    assert server.process.wait(50) == 1
    assert "objects may be left" in server.log()


def test_a_store_whose_name_looks_like_a_bucket_is_swept(brokered, store):
    first = brokered.serve("--wait-for-commands", "--min-clients=1")
    swarm = brokered.swarm(first)
    first.ctl("train", "--rounds=1")
    swarm.kill()
    first.kill()
    assert any(name.startswith("model-") for name in store.objects(brokered.run_id))
    # libcurl resolves every name under localhost to this machine.
    flags = [f"--s3=http://minio.s3.localhost:{store.port}/models", "--insecure"]
    second = brokered.serve(*flags, env=os.environ | KEYS | {"no_proxy": "*"})
    second.wait_for_log("through the broker")
    assert store.objects(brokered.run_id) == []


def test_a_start_that_fails_leaves_the_objects_of_that_run_id_alone(brokered, store):
    server = brokered.serve("--wait-for-commands", "--min-clients=1")
    swarm = brokered.swarm(server)
    server.ctl("train", "--rounds=1")
    duplicate = brokered.serve()
    assert duplicate.wait() == 1
    assert "another server has the --run-id" in duplicate.log()
    assert any(name.startswith("model-000001") for name in store.objects(brokered.run_id))
    server.ctl("train", "--rounds=1")
    assert "warning" not in swarm.log()
