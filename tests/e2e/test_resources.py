import numpy as np
import pytest
from harness import Constant, CuttingProxy, floats, wait_for


class Large(Constant):
    """A client with a 600 MB model, which it allocates in its own process."""

    def get_parameters(self, config):
        return [np.zeros(150_000_000, np.float32)]

    def fit(self, parameters, config):
        return [parameters[0] + 1], 1, {}


@pytest.mark.heavy
def test_a_600_megabyte_model_with_default_settings(federation):
    server = federation.run([Large("a", [])])
    (model,) = server.model()
    assert model.nbytes == 600_000_000
    assert (model == 1).all()
    (server.path / "model.safetensors").unlink()


@pytest.mark.heavy
def test_memory_is_flat_when_a_client_dies_in_every_upload(federation, start_from_zeros):
    ones = np.ones(1 << 21, np.float32)  # Large enough that one leaked upload would show.
    server = federation.serve(
        "--rounds=999", "--min-clients=1", "--quorum=1", *start_from_zeros(ones.size)
    )
    steady = federation.peer(server).introduce("steady")
    steady.expect("fit")
    resident = []
    for number in range(200):
        cutter = CuttingProxy(server.address, ones.nbytes // 2)
        faulty = federation.peer(cutter).introduce(f"doomed-{number}")
        server.wait_for_log(f"doomed-{number} joined")
        steady.send_update(ones)
        steady.expect("fit")
        wait_for(lambda done=number + 1: server.output().count("updates") == done)
        resident.append(server.status("VmRSS"))
        faulty.fit(ones)
        cutter.wait_for_cut()
        server.wait_for_log(f"doomed-{number} left")
        faulty.close()

    assert sum(len(record["rejected"]) for record in server.rounds()) >= 198
    # gRPC's read buffer adds up to 4 MiB to some samples, so compare the minimums of ten samples.
    assert min(resident[190:200]) <= 1.05 * min(resident[5:15])


def test_hundreds_of_clients_take_no_thread_each(federation, start_from_zeros):
    server = federation.serve(
        "--rounds=1", "--min-clients=300", "--rule=median", *start_from_zeros()
    )
    server.wait_for_log("waiting for clients")
    threads = server.status("Threads")
    peers = [federation.peer(server).introduce(str(i)) for i in range(300)]
    for peer in peers:
        peer.expect("fit")
    assert server.status("Threads") < threads + 100

    for i, peer in enumerate(peers):
        peer.send_update(floats(i))
    for peer in peers:
        peer.leave_when_told()
    assert server.wait() == 0
    assert server.model() == [149.5]
