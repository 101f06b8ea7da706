import itertools
import os
import signal
from contextlib import contextmanager

import pytest
from harness import Federation, exit_codes, freeze
from services import KEYS, Broker, Listener, Store

RUNS = itertools.count()


class Brokered(Federation):
    """A federation whose servers and native clients connect through a broker."""

    def __init__(self, folder, broker, store):
        super().__init__(folder)
        self.broker, self.store, self.run_id = broker, store, f"run-{next(RUNS)}"

    def serve(self, *arguments, **options):
        flags = [f"--mqtt={self.broker.url}", f"--s3={self.store.url}", f"--run-id={self.run_id}"]
        options.setdefault("env", os.environ | KEYS)
        return super().serve(*flags, *arguments, **options)

    def client_options(self, server):
        if server is not None:
            server.wait_for_log("through the broker")
        return {"server": self.broker.url, "run_id": self.run_id}

    def use_broker(self, *settings, **options):
        """Replaces the broker with one that has these lines in its configuration."""
        folder = self._folder / f"broker-{next(RUNS)}"
        self.broker = self.enter_context(Broker(folder, settings=settings, **options)).start()

    @contextmanager
    def away(self, swarm):
        """Pauses the swarm's process, so that its clients receive nothing inside the block."""
        freeze(swarm.process)
        yield
        swarm.process.send_signal(signal.SIGCONT)

    def listen(self, **options):
        return self.enter_context(Listener(self.broker, f"fedagg/v1/{self.run_id}/#", **options))


@pytest.fixture(scope="session", autouse=True)
def hide_aws_settings(tmp_path_factory):
    """Hides the user's AWS settings, so clients have keys only if a test gives them keys."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    nowhere = str(tmp_path_factory.mktemp("aws") / "absent")
    os.environ |= {"AWS_CONFIG_FILE": nowhere, "AWS_SHARED_CREDENTIALS_FILE": nowhere}


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    with Store(tmp_path_factory.mktemp("shared") / "store") as store:
        yield store.start()


@pytest.fixture
def brokered(tmp_path, store):
    with (
        Broker(tmp_path / "broker") as broker,
        Brokered(tmp_path, broker.start(), store) as federation,
    ):
        yield federation


class Transport:
    def __init__(self, kind, federation):
        self.kind, self.federation, self.serve = kind, federation, federation.serve

    def join(self, server, client):
        if self.kind == "flower":
            return self.federation.flower(server, client)
        return self.federation.native(server, client, name=client.properties["name"])

    def run(self, clients, *flags):
        server = self.serve("--rounds=1", f"--min-clients={len(clients)}", *flags)
        processes = [self.join(server, client) for client in clients]
        assert server.wait() == 0
        assert exit_codes(processes) == [0] * len(clients)
        return server


@pytest.fixture(params=["flower", "native", "mqtt"])
def transport(request):
    fixture = "brokered" if request.param == "mqtt" else "federation"
    return Transport(request.param, request.getfixturevalue(fixture))
