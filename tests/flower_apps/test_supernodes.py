"""Flower's own `flower-supernode`, in the first release that speaks HTTP and in the newest."""

import os
import sysconfig
import time
import zipfile
from contextlib import ExitStack

import numpy as np
import pytest
import torch
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from deployment import SuperLink, supernode
from harness import DEADLINE, ROOT, fedagg, free_port
from toy_apps import LEGACY_GAIN, legacy_app, message_app, result_in_flower, sdk_client

APP = ROOT / "examples/flower_app"
SITES = 3
PATIENCE = 6 * DEADLINE


def release(version):
    """The options of a node of this release. It takes PyTorch from this environment."""
    prefix = os.environ.get(f"FEDAGG_FLOWER_{version.replace('.', '_')}")
    if prefix is None:
        pytest.skip(f"no environment with flwr {version}; scripts/test flower-apps makes one")
    own = sysconfig.get_path("purelib", vars={"base": prefix})
    return {"prefix": prefix, "env": {"PYTHONPATH": f"{own}:{sysconfig.get_path('purelib')}"}}


def partition(site):
    return f"partition-id={site} num-partitions={SITES}"


def wait_long(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.1)


def write_key(path):
    """Writes the two files that `ssh-keygen -t ecdsa -b 384` writes."""
    key, forms = ec.generate_private_key(ec.SECP384R1()), serialization
    path.write_bytes(
        key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.OpenSSH, forms.NoEncryption())
    )
    public = key.public_key().public_bytes(forms.Encoding.OpenSSH, forms.PublicFormat.OpenSSH)
    path.with_suffix(".pub").write_bytes(public)


@pytest.fixture
def model_of_a_superlink(tmp_path):
    path = tmp_path / "final.pt"
    with SuperLink(tmp_path / "link") as link, ExitStack() as nodes:
        for site in range(SITES):
            nodes.enter_context(supernode(tmp_path / f"{site}", link.address, partition(site)))
        link.wait_for_nodes(SITES)
        link.start_run(APP, f"num-server-rounds=2 save-as='{path}'")
        wait_long(lambda: zipfile.is_zipfile(path))  # It is one only when it is complete.
    return {name: tensor.numpy() for name, tensor in torch.load(path).items()}


def test_pytorch_over_tls_survives_kills_and_equals_a_superlink(
    federation, tmp_path, model_of_a_superlink
):
    certs, address = tmp_path / "certs", f"127.0.0.1:{free_port()}"
    for name in ("old", "new"):
        write_key(tmp_path / name)
    keys = f"--supernodes=old={tmp_path}/old.pub,new={tmp_path}/new.pub"
    token = fedagg("certs", f"--out={certs}", keys, "--tokens=sdk").stdout.split()[1]
    flags = [f"--flower-app={APP}", "--run-config=num-server-rounds=2", f"--certs={certs}"]
    flags += [f"--supernodes={address}", f"--min-clients={SITES}", f"--quorum={SITES}"]
    server = federation.serve(*flags)

    def start_node(name, site, **options):
        tls = [
            f"--root-certificates={certs}/ca.pem",
            f"--auth-supernode-private-key={tmp_path / name}",
        ]
        node = supernode(tmp_path / f"home-{name}", address, partition(site), *tls, **options)
        return federation.enter_context(node)

    old, new = start_node("old", 0, **release("1.40")), start_node("new", 1)
    env = os.environ | {"FEDAGG_TOKEN": token, "OMP_NUM_THREADS": "1"}
    sdk = federation.enter_context(
        sdk_client(APP, server.address, partition(2), f"--ca={certs}/ca.pem", env=env)
    )
    wait_long(lambda: "Receiving: train" in new.log())
    new.kill()
    new = start_node("new", 1)
    wait_long(lambda: "ROUND 2" in old.log())
    assert "new left: the node has started again" in server.log()
    server.kill()
    server = federation.restart(server, *flags)

    assert server.process.wait(PATIENCE) == 0
    assert sdk.wait(DEADLINE) == 0
    assert (old.process.poll(), new.process.poll()) == (None, None)
    rounds = [record for record in server.rounds() if record["status"] == "ok"]
    assert [record["accepted"] for record in rounds] == [["new", "old", "sdk"]] * 2
    assert rounds[-1]["metrics"]["accuracy"] > 0.78
    model = server.named_tensors()
    assert list(model) == list(model_of_a_superlink)
    differences = [np.abs(model[name] - model_of_a_superlink[name]).max() for name in model]
    print("the largest difference from the SuperLink's model:", max(differences))
    for name, array in model.items():
        np.testing.assert_allclose(array, model_of_a_superlink[name], atol=1e-5, err_msg=name)


def test_nodes_keep_state_serve_the_next_run_and_are_selected(federation, tmp_path, monkeypatch):
    address = f"127.0.0.1:{free_port()}"
    for site, options in enumerate([release("1.40"), {}]):
        config = f'partition-id={site} name="n{site}" login="0042" tier={site}'
        federation.enter_context(supernode(tmp_path / f"{site}", address, config, **options))

    server = federation.serve(
        f"--supernodes={address}", f"--flower-app={legacy_app(tmp_path / 'a')}"
    )
    assert server.process.wait(PATIENCE) == 0
    assert server.model()[0] == pytest.approx([10 + LEGACY_GAIN] * 3)
    assert server.rounds()[1]["loss"] == pytest.approx(10 + LEGACY_GAIN)
    properties = server.fleet()["clients"]["n1"]["properties"]
    assert {"cpu_arch", "cpu_cores", "ram_bytes", "partition-id"} <= properties.keys()
    assert not {"login", "tier"} & properties.keys()

    strategy = "FedAvg(min_train_nodes=1, min_available_nodes=1, fraction_evaluate=0)"
    app = message_app(tmp_path / "b", strategy, "train_config=ConfigRecord({'factors': [1.5]})")
    flags = ["--require=tier == 0 and ram_bytes > 1MiB", "--run-config=note=ab"]
    server = federation.serve(f"--supernodes={address}", f"--flower-app={app}", *flags)
    assert server.process.wait(PATIENCE) == 0
    expected = result_in_flower(app, 1, monkeypatch, note="ab").arrays["w"].numpy()
    np.testing.assert_allclose(server.named_tensors()["w"], expected)


def test_a_client_fn_trains_without_a_server_app_that_uses_the_grid(
    federation, tmp_path, start_from_zeros
):
    own_loop = "server = ServerApp()\nserver.main()(lambda grid, context: grid.get_node_ids())"
    app, address = legacy_app(tmp_path / "app", after=own_loop), f"127.0.0.1:{free_port()}"
    flags = [*start_from_zeros(), "--rule=fedavg", "--rounds=1", "--fit-config=lr=2.0"]
    server = federation.serve(
        f"--supernodes={address}", f"--flower-app={app}", "--min-clients=1", *flags
    )
    with supernode(tmp_path / "node", address, "partition-id=0"):
        assert server.process.wait(PATIENCE) == 0
    assert server.model()[0].tolist() == [2]


def test_the_run_goes_on_without_a_node_that_is_killed_for_good(federation, join, tmp_path):
    """An app without `evaluate` is run too, and its nodes are not blamed for that."""
    without_evaluate = "del client._registered_funcs['evaluate.default']"
    app = message_app(tmp_path / "app", before=without_evaluate)
    address = f"127.0.0.1:{free_port()}"
    server = federation.serve(f"--supernodes={address}", f"--flower-app={app}", "--min-clients=3")
    node = federation.enter_context(
        supernode(tmp_path / "node", address, 'partition-id=5 name="z"')
    )
    join(app, server.address)
    wait_long(lambda: "ROUND 2" in node.log())
    node.kill()
    assert server.process.wait(PATIENCE) == 0
    first, second = server.rounds()
    assert (first["accepted"], second["accepted"]) == (["n0", "n1", "z"], ["n0", "n1"])
    assert {span["end"] for span in first["timeline"] if span["task"] == "evaluate"} == {
        "unimplemented"
    }
    assert "z left: the node has fallen silent" in server.log()


def test_a_node_of_the_wrong_kind_or_at_the_wrong_port_is_named(federation, tmp_path):
    address = f"127.0.0.1:{free_port()}"
    server = federation.serve(
        f"--supernodes={address}", f"--flower-app={message_app(tmp_path / 'a')}"
    )
    for name, dialled, options, log in (
        ("a", address, release("1.39"), "upgrade a SuperNode to flwr 1.40"),
        ("b", server.address, release("1.39"), "it is a SuperNode from before flwr 1.40"),
        ("c", server.address, {}, "as a SuperNode does, but this is the --listen port"),
    ):
        with supernode(tmp_path / f"home-{name}", dialled, "partition-id=0", **options):
            server.wait_for_log(log)
