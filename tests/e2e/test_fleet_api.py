"""The port for SuperNodes, call by call. The suite flower-apps runs Flower's own nodes."""

import ctypes
import datetime
import io
import json
import shutil
import socket
import ssl
import subprocess
import zipfile
from contextlib import closing

import fleet_node
import grpc
import httpx
import numpy as np
import pytest
from cryptography.hazmat.primitives import serialization
from fleet_node import LOSSES, FleetNode, plan, update, write_app
from fleet_server import Fleet
from flwr.app import Array, ArrayRecord, ConfigRecord, Error, MetricRecord
from flwr.proto import fab_pb2, fleet_pb2, heartbeat_pb2, run_pb2
from flwr.supercore.primitives.asymmetric import generate_key_pairs
from flwr.supernode import node_auth_http_interceptor
from harness import DEADLINE, ROOT, Constant, exit_codes, fedagg, floats, wait_for


@pytest.fixture
def fleet(federation, tmp_path):
    return Fleet(federation, tmp_path)


def status_of(call, *arguments):
    with pytest.raises(httpx.HTTPStatusError) as refused:
        call(*arguments)
    return refused.value.response.status_code


def test_nodes_share_a_round_with_another_client(fleet, federation):
    server = fleet.serve("--min-clients=3", "--fit-config=epochs=2")
    other = federation.flower(server, Constant("old", [floats(9, 9)], examples=2))
    a, b = fleet.node().introduce("a"), fleet.node().introduce("b", cpu_cores=64)
    config = {"lr": 0.5, "epochs": 1, "sizes": [1, 2], "tags": ["x"], "cap": {"float": "inf"}}
    config["salt"] = {"bytes": [0, 255]}
    for node in (a, b):
        node.give_plan(plan(train={"configs": [config]}))
    b.give_parameters(floats(7, 8))
    sent = a.train(floats(1, 2))
    b.train(floats(3, 4), examples=1.0, by_class=[0.5, 1.0])

    assert server.wait() == 0
    assert exit_codes([other]) == [0]
    assert list(sent) == ["arrays", "config"]
    assert sent["arrays"].to_numpy_ndarrays()[0].tolist() == [7, 8]
    config |= {"epochs": 2, "cap": np.inf, "salt": b"\0\xff", "server-round": 1}
    assert dict(sent["config"]) == config
    assert server.model()[0].tolist() == [5.5, 6]
    assert server.rounds()[0]["fit"]["metrics"] == {"by_class": [0.5, 1]}


def test_a_slow_node_counts_in_a_later_round_and_frozen_tensors_stay(fleet):
    flags = ["--rounds=4", "--concurrency=2", "--clients-per-round=1", "--frozen=1"]
    fast, slow = fleet.start(*flags, count=2, model=[floats(0), floats(5)])
    slow.expect("train")
    for round in (1, 2, 3):
        fast.train(floats(round), floats(9))
    fast.expect("train")
    slow.reply(update(floats(8), floats(9)))
    assert fleet.server.wait() == 0
    assert fleet.server.rounds()[-1]["staleness"] == {"n1": 3}
    assert [tensor.tolist() for tensor in fleet.server.model()] == [[3 + 8 / 2], [5]]


def test_any_array_arrives_whole_in_any_order(fleet):
    """Equal chunks and equal tensors travel once, so the objects are fewer than their places."""
    rng = np.random.default_rng(0)
    zeros, matrix = np.zeros(4 << 20, np.float32), rng.random((3, 5))
    model = {"z": zeros, "b": zeros, "m": matrix, "none": np.zeros((0, 2)), "count": np.array(3)}
    fleet.serve("--min-clients=1")
    node = fleet.node().introduce("a")
    node.give_plan(plan())
    node.expect("query.parameters")
    node.reply({"answer": ArrayRecord({name: Array(array) for name, array in model.items()})})
    sent = node.expect("train")["arrays"]
    assert list(sent) == list(model)
    assert all(np.array_equal(sent[name].numpy(), model[name]) for name in model)

    trained = model | {"z": zeros + 1, "m": np.asfortranarray(2 * matrix).astype(">f8")}
    arrays = ArrayRecord({name: Array(trained[name]) for name in sorted(trained)})
    extra = ConfigRecord({"large": "x" * (2 << 20)})
    pushes = node.announce({"w": arrays, "m": MetricRecord({"num-examples": 1}), "extra": extra})
    node.push([*pushes[:2], *pushes[:2], *reversed(pushes[2:])])
    assert fleet.server.wait() == 0
    saved = fleet.server.named_tensors()
    assert all(np.array_equal(saved[name], trained[name]) for name in model)


@pytest.mark.parametrize(
    ("metrics", "loss"),
    LOSSES,
)
def test_the_loss_is_a_metric_with_that_word_or_else_absent(fleet, metrics, loss):
    (node,) = fleet.start(text=plan(evaluate={"fraction": 1}))
    node.train(floats(1, 2))
    node.expect("evaluate")
    node.reply({"metrics": MetricRecord({"num-examples": 1, **metrics})})
    assert fleet.server.wait() == 0
    (record,) = fleet.server.rounds()
    assert (record["loss"], record["metrics"], record["evaluate"]["rejected"]) == (
        loss,
        metrics,
        [],
    )


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (Error(2, "<class 'lib.BadRow'>:<'patient 0042'>"), "it failed: BadRow (its text is in"),
        (Error(0, "patient 0042"), "the app replied with error 0"),
        (Error(8, ""), "process died"),
        ({"arrays": ArrayRecord([floats(1, 2)])}, "0 MetricRecords, not 1"),
        (update(floats(1, 2)) | {"more": ArrayRecord([floats(1)])}, "2 ArrayRecords, not 1"),
        (update(floats(1, 2)) | {"metrics": MetricRecord({"n": 1})}, "has no 'num-examples'"),
        (update(floats(1, 2), examples=0.5), "must be a whole number"),
        (update(floats(1, np.nan)), "NaN"),
        (update(floats(1, 2, 3)), "(3,)"),
        (update() | {"arrays": ArrayRecord({"0": Array("", (), "", b"text")})}, "not in NumPy's"),
    ],
)
def test_a_bad_reply_is_left_out_with_its_reason(fleet, reply, reason):
    good, bad = fleet.start("--quorum=1", count=2)
    good.train(floats(1, 2))
    bad.expect("train")
    bad.reply(reply)
    assert fleet.server.wait() == 0
    assert reason in fleet.server.rounds()[0]["rejected"][0]["reason"]
    assert fleet.server.model()[0].tolist() == [1, 2]
    assert "patient" not in fleet.server.log() + (fleet.server.path / "rounds.jsonl").read_text()


@pytest.fixture
def private_network():
    """Moves this thread into a network namespace of its own, and returns an address in it that is
    not loopback's."""
    libc, new_network = ctypes.CDLL(None), 0x40000000
    with open("/proc/thread-self/ns/net") as before:
        if shutil.which("ip") is None or libc.unshare(new_network) != 0:
            pytest.skip("a network namespace needs root and iproute2")
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            subprocess.run(["ip", "address", "add", "192.0.2.1/32", "dev", "lo"], check=True)
            yield "192.0.2.1"
        finally:
            assert libc.setns(before.fileno(), new_network) == 0


def test_an_object_that_a_network_without_tls_damaged_is_refused(private_network, fleet):
    fleet.host = private_network
    (node,) = fleet.start("--insecure")
    node.expect("train")
    chunk = node.announce(update(floats(1, 2)))[0]
    chunk.object_content = chunk.object_content[:-1] + b"\0"
    assert status_of(node.push, [chunk]) == 403
    fleet.server.wait_for_log("does not match its id")


def test_a_reply_has_a_limit(fleet):
    (node,) = fleet.start(text=plan(evaluate={"fraction": 1}))
    node.train(floats(1, 2))
    node.expect("evaluate")
    assert status_of(node.reply, update(np.arange(9 << 20))) == 403
    fleet.server.wait_for_log("its reply is over the limit of 64 MiB")


def test_a_lost_download_is_repeated_and_a_lost_upload_fails(fleet):
    (node,) = fleet.start()
    node.poll()
    node.expect("train")
    node.push(node.announce(update(floats(5, 5)))[:1])
    node.train(floats(1, 2))
    assert fleet.server.wait() == 0
    first, second = fleet.server.rounds()
    assert "gave up sending" in first["rejected"][0]["reason"]
    assert second["accepted"] == ["n0"]


def test_a_restarted_server_keeps_the_plan_and_the_nodes_ids(fleet):
    configs = [{"lr": 1.0}, {"lr": 0.5}]
    (node,) = fleet.start(text=plan(train={"configs": configs}, rounds=2, optimizer="fedavgm"))
    node.train(floats(1, 1))
    node.expect("train")
    before = node.message.metadata
    fleet.restart().wait_for_log("SuperNodes join")
    assert node.client.SendNodeHeartbeat(heartbeat_pb2.SendNodeHeartbeatRequest()).success
    assert status_of(node.reply, update(floats(9, 9))) == 403
    assert node.introduce("n0").train(floats(2, 2))["config"]["lr"] == 0.5
    after = node.message.metadata
    assert (after.run_id, after.dst_node_id) == (before.run_id, before.dst_node_id)
    assert fleet.server.wait() == 0
    assert fleet.server.model()[0] == pytest.approx([2.9, 2.9])

    assert fleet.restart("--rounds=3").wait() == 2
    assert "only 2 of the 3 rounds" in fleet.server.log()
    assert fleet.restart("--run-config=rounds=5").wait() == 2
    assert "cannot be resumed with --run-config rounds=5" in fleet.server.log()
    (fleet.app / "toy.py").write_text("changed = True")
    assert fleet.restart().wait() == 2
    assert "cannot be resumed with --flower-app" in fleet.server.log()


def test_a_stored_run_of_an_app_resumes(fleet, tmp_path):
    """The fixture is the run of the test above, after its first round."""
    folder = shutil.copytree(ROOT / "tests/fixtures/flower-app-v1", tmp_path / "stored")
    stored = json.loads((folder / "checkpoints/000001.json").read_text())["flower_app"]
    write_app(fleet.app, source="")
    server = fleet.serve("--min-clients=1", out=folder)
    node = fleet.node().introduce("n0")
    assert node.expect("train")["config"]["lr"] == 0.5
    run = node.client.GetRun(run_pb2.GetRunRequest(run_id=node.message.metadata.run_id)).run
    assert run.series_id == int(stored["series_id"], 16)
    node.reply(update(floats(2, 2)))
    assert server.wait() == 0
    assert server.model()[0] == pytest.approx([2.9, 2.9])


def test_an_evaluation_without_a_loss_counts_beside_one_that_failed(fleet):
    good, bad = fleet.start(count=2, text=plan(evaluate={"fraction": 1}))
    for node in (good, bad):
        node.train(floats(1, 2))
    for node, metrics in ((good, {"num-examples": 1, "size": 2}), (bad, {})):
        node.expect("evaluate")
        node.reply({"metrics": MetricRecord(metrics)})
    assert fleet.server.wait() == 0
    assert len(fleet.server.rounds()[0]["evaluate"]["rejected"]) == 1
    assert "every evaluation" not in fleet.server.log()


def test_a_file_overrides_the_run_config(fleet, tmp_path):
    (tmp_path / "a.toml").write_bytes("\ufeffrounds = 3\r\nnote = 'b'\r\n".encode())
    (node,) = fleet.start(f"--run-config={tmp_path / 'a.toml'}")
    node.expect("train")
    run = node.client.GetRun(run_pb2.GetRunRequest(run_id=node.message.metadata.run_id)).run
    assert (run.override_config["rounds"].sint64, run.override_config["note"].string) == (3, "b")


def test_sites_get_the_apps_code_and_nothing_private(fleet):
    project = fleet_node.PROJECT.replace('"tests"', '"tests"\nfab-exclude = ["docs/**"]')
    write_app(fleet.app, project=project + '[tool.flwr.federations.ours]\naddress = "inner:1"\n')
    public = ["pkg/data.json", "pkg/lib/a.py", "keep.yaml", "LICENSE"]
    private = ["secrets.json", "a.yaml", "pkg/cache/b.py", ".hidden.json", "docs/a.md", "w.pt"]
    private += ["runs/1/run.json", "runs/1/control.json", "my-env/pyvenv.cfg", "my-env/a.py"]
    for name in public + private:
        (fleet.app / name).parent.mkdir(parents=True, exist_ok=True)
        (fleet.app / name).write_text("")
    (fleet.app / ".gitignore").write_text("\ufeff/secrets.json\r\n*.yaml \r\n!keep.yaml\r\ncache/")
    (fleet.app / "link.json").symlink_to("secrets.json")
    (node,) = fleet.start("--run-config=rounds=3 note='two words'")
    node.expect("train")
    run = node.client.GetRun(run_pb2.GetRunRequest(run_id=node.message.metadata.run_id)).run
    fab = node.client.GetFab(fab_pb2.GetFabRequest(hash_str=run.fab_hash)).fab
    with zipfile.ZipFile(io.BytesIO(fab.content)) as archive:
        assert set(archive.namelist()) == {*public, "toy.py", "pyproject.toml", ".info/CONTENT"}
        assert b"inner" not in archive.read("pyproject.toml")
    assert (run.override_config["rounds"].sint64, run.override_config["note"].string) == (
        3,
        "two words",
    )


@pytest.mark.parametrize(
    ("flags", "project", "cause"),
    [
        (["--run-config=round=3"], None, "the app has no 'round'; the nearest is 'rounds'"),
        (["--run-config=rounds=three"], None, "cannot be the text 'three'"),
        (["--supernodes=0.0.0.0:0"], None, "there is no TLS or authentication"),
        (["--deterministic"], None, "needs --min-clients"),
        ([], b"[project\n", "pyproject.toml: line 1"),
        ([], b'[project]\nname = "a"', "no text for tool.flwr.app.publisher"),
        ([], fleet_node.PROJECT.encode("utf-16"), "not saved as UTF-8"),
        ([], b"a" + b".a" * 50_000 + b"=1", "over 256 dots"),
    ],
    ids=range(8),
)
def test_a_mistake_stops_the_start(fleet, tmp_path, flags, project, cause):
    if project is not None:
        (fleet.app / "pyproject.toml").write_bytes(project)
    run = fedagg("serve", f"--flower-app={fleet.app}", f"--out={tmp_path / 'run'}", *flags)
    assert (run.returncode, cause in run.stderr) == (2, True), run.stderr
    assert not (tmp_path / "run").exists()


@pytest.mark.heavy
def test_uploads_stay_within_the_memory_budget(fleet):
    """Twelve nodes have each sent all but the end of 16 MiB."""
    values = np.arange(4 << 20, dtype=np.float32)
    nodes = fleet.start("--memory-budget=64MiB", count=12, model=[values])
    for node in nodes:
        node.expect("train")
    before = fleet.server.status("VmRSS")
    pushes = [node.announce(update(values + i)) for i, node in enumerate(nodes)]
    for node, requests in zip(nodes, pushes, strict=True):
        node.push(requests[:-1])
    assert fleet.server.status("VmRSS") - before < 32 << 10
    for node, requests in zip(nodes, pushes, strict=True):
        node.push(requests[-1:])
    assert fleet.server.wait() == 0
    np.testing.assert_array_equal(fleet.server.model()[0], values + 5.5)


@pytest.fixture
def certs(tmp_path):
    """The folder, and the keys of the one node that its roster lists."""
    keys = generate_key_pairs()
    line = keys[1].public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
    (tmp_path / "a.pub").write_bytes(line + b" user@site\r\n")
    run = fedagg("certs", f"--out={tmp_path / 'certs'}", f"--supernodes=site-a={tmp_path}/a.pub")
    assert run.returncode == 0, run.stderr
    return tmp_path / "certs", keys


def test_only_a_key_in_the_roster_gets_anything(fleet, certs, monkeypatch):
    folder, keys = certs
    server = fleet.serve(f"--certs={folder}", "--min-clients=1")
    node = fleet.node(keys=keys, ca=folder / "ca.pem").introduce("another name")
    server.wait_for_log("site-a joined")
    message_id = node.poll().object_id

    stranger = fleet.node(ca=folder / "ca.pem")
    impostor = fleet.node(keys=(stranger.keys[0], keys[1]), ca=folder / "ca.pem")
    for other in (stranger, impostor):
        assert status_of(other.activate) == 401
        assert status_of(other.pull, message_id) == 401
        assert status_of(other.client.GetFab, fab_pb2.GetFabRequest()) == 401
    server.wait_for_log("its key is unknown or revoked: [0-9a-f]{64}")
    server.wait_for_log("its signature is wrong")

    with monkeypatch.context() as patch:
        past = datetime.datetime.now(datetime.UTC) - datetime.timedelta(minutes=6)
        patch.setattr(node_auth_http_interceptor, "now", lambda: past)
        assert status_of(node.poll) == 401
    server.wait_for_log("its clock differs")

    assert node.pull(message_id)
    assert fedagg("certs", f"--out={folder}", "--revoke=site-a").returncode == 0
    server.wait_for_log("site-a left: its credential has been revoked")
    assert status_of(node.pull, message_id) == 401


def test_a_renewed_certificate_is_served_to_nodes(fleet, certs):
    folder, keys = certs
    fleet.serve(f"--certs={folder}")
    node = fleet.node(keys=keys, ca=folder / "ca.pem")
    node_id = node.activate()
    assert fedagg("certs", f"--out={folder}", "--hosts=renewed.example").returncode == 0
    renewed = ssl.PEM_cert_to_DER_cert((folder / "server.pem").read_text())
    host, port = fleet.address.split(":")
    wait_for(lambda: ssl.PEM_cert_to_DER_cert(ssl.get_server_certificate((host, port))) == renewed)
    assert node.activate() == node_id


def test_the_limits_on_strangers_hold(fleet):
    server = fleet.serve("--properties-timeout=2s")
    host, port = fleet.address.split(":")
    start = b"POST /v1/fleet/push-object HTTP/1.1\r\nHost: a\r\nContent-Length: "
    for length, body, log in (
        (30 << 20, bytes(1 << 20), "it sent over 128 KiB without joining"),
        (100, b"", "it did not join within 2s"),
    ):
        with socket.create_connection((host, port), DEADLINE) as stranger:
            stranger.send(start + b"%d\r\n\r\n" % length + body)
            server.wait_for_log(log)
    with socket.create_connection((host, port), DEADLINE) as stranger:
        stranger.sendall(start + b"99999999999\r\n\r\n")
        assert stranger.recv(12) == b"HTTP/1.1 413"
    assert " joined" not in server.log()


def test_a_node_past_max_clients_is_told_to_exit(fleet):
    fleet.serve("--min-clients=1", "--max-clients=1")
    fleet.node().introduce("a")
    fleet.server.wait_for_log("a joined")
    assert status_of(fleet.node().introduce("b").poll) == 401


@pytest.mark.parametrize("has_tls", [False, True])
def test_a_node_at_the_wrong_port_is_named(fleet, certs, has_tls):
    folder, keys = certs
    server = fleet.serve("--http=127.0.0.1:0", *([f"--certs={folder}"] if has_tls else []))
    ca = folder / "ca.pem" if has_tls else None
    with closing(FleetNode(server.address, keys, ca)) as node, pytest.raises(httpx.TransportError):
        node.activate()
    server.wait_for_log("as a SuperNode does, but this is the --listen port")

    with closing(FleetNode(server.url.split("/")[2])) as node:
        assert status_of(node.activate) == 404
    server.wait_for_log("a SuperNode dialled the status page")

    for address, log in (
        (fleet.address, "it speaks gRPC, but this is the --supernodes port: upgrade"),
        (server.address, "it is a SuperNode from before flwr 1.40"),
    ):
        channel = (
            grpc.secure_channel(address, grpc.ssl_channel_credentials(ca.read_bytes()))
            if ca
            else grpc.insecure_channel(address)
        )
        with channel, pytest.raises(grpc.RpcError):
            channel.unary_unary("/flwr.proto.Fleet/RegisterNode")(b"", timeout=DEADLINE)
        server.wait_for_log(log)


def test_a_node_that_shuts_down_leaves_at_once(fleet):
    (node,) = fleet.start()
    node.expect("train")
    node.client.DeactivateNode(fleet_pb2.DeactivateNodeRequest())
    fleet.server.wait_for_log("n0 left: the node has shut down")
