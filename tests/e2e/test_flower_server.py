"""Compares Flower's own server with fedagg, on the same clients."""

import socket
from types import SimpleNamespace

import numpy as np
from harness import exit_codes, free_port, wait_for
from sites.common import SITES, Site, learner_of

ROUNDS = 3


class ReadySite(Site):
    """Creates its learner at once, because Flower's server never calls `get_properties`."""

    def __init__(self, index):
        super().__init__("numpy", index)
        self.learner = learner_of("numpy")


def serve_with_flower(address, path):
    from flwr.server import ServerConfig, start_server
    from flwr.server.strategy import FedAvg

    strategy = FedAvg(evaluate_fn=lambda _, arrays, __: np.savez(path, *arrays))
    start_server(server_address=address, config=ServerConfig(ROUNDS), strategy=strategy)


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_the_models_agree_to_rounding(federation, tmp_path):
    clients = [ReadySite(index) for index in range(SITES)]
    port = free_port()
    flower = SimpleNamespace(address=f"127.0.0.1:{port}")
    server = federation.start(serve_with_flower, flower.address, tmp_path / "flower.npz")
    wait_for(lambda: listens(port))
    processes = [server, *(federation.flower(flower, client) for client in clients)]
    assert exit_codes(processes) == [0] * len(processes)

    ours = federation.run(clients, f"--rounds={ROUNDS}")
    assert ours.rounds()[-1]["metrics"]["accuracy"] > 0.65
    with np.load(tmp_path / "flower.npz") as theirs:
        for tensor, expected in zip(ours.model(), theirs.values(), strict=True):
            assert tensor.dtype == expected.dtype
            rounding = np.finfo(np.float32).eps * np.abs(expected).max()
            np.testing.assert_allclose(tensor, expected, rtol=0, atol=8 * rounding)
