"""Starts servers and clients on loopback. Every wait has a deadline. No process outlives a test."""

import http.client
import json
import multiprocessing
import os
import queue
import re
import shutil
import signal
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import grpc
import numpy as np
import pytest
from flwr.client import NumPyClient, start_client
from flwr.common import Code, FitRes, GetPropertiesRes, Status, ndarrays_to_parameters, serde
from flwr.proto.transport_pb2 import ClientMessage, ServerMessage
from safetensors import safe_open

STEERED = ["--wait-for-commands", "--http=127.0.0.1:0"]
ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("FEDAGG_BUILD", ROOT / "build"))
FEDAGG = Path(os.environ.get("FEDAGG_PROGRAM", BUILD / "bin" / "fedagg"))
SWARM = BUILD / "tests" / "swarm"
SIMULATED_MODULE = BUILD / "tests/cuda_sim/libsimulated_module.so"
REAL_MODULE = BUILD / "lib/fedagg/libfedagg_cuda.so"
WITH_DRIVER = {**os.environ, "LD_LIBRARY_PATH": str(BUILD / "tests/stand_in_driver")}
DEADLINE = 120
OK = Status(Code.OK, "")

# Each Flower client is a separate process. It is forked from a process that has imported Flower.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["flwr.client", "flwr.compat.client.app", "pytest", "safetensors"])


def wait_for(condition):
    deadline = time.monotonic() + DEADLINE
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)
    return result


def freeze(process):
    """Stops a child process, and waits until all its threads have finished their system calls."""
    process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)


def fedagg(*arguments, program=FEDAGG, **options):
    command = [program, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=DEADLINE, **options)


def free_port():
    """Finds a free port, for a program that cannot report which port it took."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def running(*command, **options):
    """Starts a process. When the block ends, kills the process and all that it started."""
    words = list(map(str, command))
    with subprocess.Popen(words, start_new_session=True, text=True, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def run_to_the_end(*command, deadline=5 * DEADLINE, quiet=False, **options):
    """Runs a command, checks that it exits 0, and returns its standard output."""
    with running(*command, stdout=subprocess.PIPE, **options) as process:
        output = process.communicate(timeout=deadline)[0]
    if not quiet:
        print(output)
    assert process.returncode == 0
    return output


def install(prefix, module=None, name="libfedagg_cuda.so"):
    """Copies the program under `prefix`, with no module but `module`. Returns the copy's path."""
    (prefix / "bin").mkdir()
    (prefix / "lib/fedagg").mkdir(parents=True)
    if module:
        if not module.exists():
            pytest.skip("built without the CUDA Toolkit")
        shutil.copy(module, prefix / "lib/fedagg" / name)
    return shutil.copy(FEDAGG, prefix / "bin")


def request(url, method="GET", body=None, **headers):
    """Sends an HTTP request, and returns the response's status and body."""
    _, _, host, path = url.split("/", 3)
    with closing(http.client.HTTPConnection(host, timeout=DEADLINE)) as connection:
        connection.request(method, "/" + path, body, headers)
        response = connection.getresponse()
        return response.status, response.read().decode()


def floats(*values):
    return np.array(values, dtype=np.float32)


class RunFolder:
    def __init__(self, path):
        self.path = path

    def rounds(self):
        return [json.loads(line) for line in (self.path / "rounds.jsonl").read_bytes().splitlines()]

    def record_hash(self):
        return json.loads((self.path / "audit.jsonl").read_bytes().splitlines()[-1])["hash"]

    def fleet(self):
        return json.loads((self.path / "clients.json").read_bytes())

    def named_tensors(self):
        with safe_open(self.path / "model.safetensors", "numpy") as file:
            return {n: file.get_tensor(n) for n in json.loads(file.metadata()["fedagg.order"])}

    def model(self):
        return list(self.named_tensors().values())


class Server(RunFolder):
    def __init__(self, folder, arguments, program, out=None, **options):
        super().__init__(out or folder / "run")
        folder.mkdir()
        self._stdout, self._stderr = folder / "stdout", folder / "stderr"
        command = [program, "serve", "--listen=127.0.0.1:0", f"--out={self.path}", *arguments]
        with self._stdout.open("w") as stdout, self._stderr.open("w") as stderr:
            self.process = subprocess.Popen(command, stdout=stdout, stderr=stderr, **options)

    @property
    def address(self):
        return self.wait_for_log(r"listening on (\S+)\n")[1]

    @property
    def url(self):
        return self.wait_for_log(r"status page is at (\S+/)")[1]

    def state(self):
        return json.loads(request(self.url + "api/status")[1])

    def metrics(self):
        lines = request(self.url + "metrics")[1].splitlines()
        pairs = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        return {name.removeprefix("fedagg_"): float(value) for name, value in pairs}

    def ctl(self, step, *flags, status=0):
        """Runs `fedagg ctl`. Returns its output, or its error text if `status` is not 0."""
        run = fedagg("ctl", step, self.path, f"--connect-timeout={DEADLINE}s", *flags)
        assert run.returncode == status, run.stderr
        return run.stderr if status else run.stdout

    def output(self):
        return self._stdout.read_text()

    def log(self):
        return self._stderr.read_text()

    def wait_for_log(self, pattern):
        wait_for(lambda: self.process.poll() is not None or re.search(pattern, self.log()))
        match = re.search(pattern, self.log())
        assert match, f"the server ended without logging {pattern}"
        return match

    def wait(self):
        return self.process.wait(DEADLINE)

    def status(self, key):
        text = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(rf"{key}:\s*(\d+)", text)[1])

    def kill(self):
        self.process.kill()
        self.process.wait()
        print(self.log())


class Constant(NumPyClient):
    """A client whose initial parameters are zeros, and that answers every fit with `tensors`."""

    def __init__(self, name, tensors, examples=1, **properties):
        self.tensors, self.examples = tensors, examples
        self.properties = {"name": name, **properties}

    def get_properties(self, config):
        return self.properties

    def get_parameters(self, config):
        return [np.zeros_like(tensor) for tensor in self.tensors]

    def fit(self, parameters, config):
        return self.tensors, self.examples, {}


def _run_flower_client(address, client, ca):
    options = {"insecure": False, "root_certificates": str(ca)} if ca else {"insecure": True}
    start_client(server_address=address, client=client.to_client(), **options)


def _run_native_client(client, options):
    import fedagg

    fedagg.start_client(client=client, **options)


class Swarm:
    """A process that runs native clients. tests/support/swarm.cc describes what they do."""

    def __init__(self, log, options, env):
        self._log = log
        command = [SWARM, *(f"{k}={v}" for k, v in options.items())]
        with log.open("w") as stderr:
            self.process = subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=stderr, text=True, env=env
            )

    def log(self):
        return self._log.read_text()

    def wait(self):
        return self.process.wait(DEADLINE)

    def results(self):
        """Returns each client's number of fits and the first value of its final model.

        Every client must finish without an error.
        """
        lines = self.process.communicate(timeout=DEADLINE)[0].splitlines()
        assert self.process.returncode == 0
        return {name: (int(fits), np.float32(x)) for name, fits, x in map(str.split, lines)}

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()
        print(self.log())


class Peer:
    """A raw Flower stream, for tests that control each message and when it is sent."""

    def __init__(self, address):
        options = [("grpc.max_receive_message_length", -1), ("grpc.use_local_subchannel_pool", 1)]
        self.channel = grpc.insecure_channel(address, options)
        self._outbox = queue.Queue()
        join = self.channel.stream_stream("/flwr.proto.FlowerService/Join")
        self._stream = join(iter(self._outbox.get, None), timeout=DEADLINE)

    def expect(self, kind):
        message = ServerMessage.FromString(next(self._stream))
        assert message.WhichOneof("msg") == f"{kind}_ins"
        return getattr(message, f"{kind}_ins")

    def send(self, data):
        self._outbox.put(data)

    def introduce(self, name, **properties):
        self.expect("get_properties")
        result = serde.get_properties_res_to_proto(
            GetPropertiesRes(OK, {"name": name, **properties})
        )
        self.send(ClientMessage(get_properties_res=result).SerializeToString())
        return self

    def send_update(self, *tensors):
        result = serde.fit_res_to_proto(FitRes(OK, ndarrays_to_parameters(tensors), 1, {}))
        self.send(ClientMessage(fit_res=result).SerializeToString())

    def fit(self, *tensors):
        self.expect("fit")
        self.send_update(*tensors)

    def leave_when_told(self):
        assert self.expect("reconnect").seconds == 0
        self.close()

    def cancel_stream(self):
        """Ends the stream, and leaves the connection open."""
        self._stream.cancel()

    def close(self):
        self._outbox.put(None)
        self.channel.close()


class CuttingProxy:
    """A TCP proxy that cuts connections.

    It forwards one connection to the server for each of `limits`. It cuts that connection when the
    client has sent that many bytes.
    """

    def __init__(self, server_address, *limits, source_port=0):
        self._source_port = source_port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.settimeout(DEADLINE)
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._thread = threading.Thread(target=self._serve, args=(server_address, limits))
        self._thread.start()

    def wait_for_cut(self):
        self._thread.join()

    def _serve(self, server_address, limits):
        with ThreadPoolExecutor(len(limits)) as threads, self._listener:
            for limit in limits:
                threads.submit(self._forward, self._listener.accept()[0], server_address, limit)

    def _forward(self, client, server_address, limit):
        host, port = server_address.split(":")
        with client, socket.socket() as server:
            server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            server.bind(("127.0.0.1", self._source_port))
            server.connect((host, int(port)))
            down = threading.Thread(target=self._copy, args=(server, client, float("inf")))
            down.start()
            self._copy(client, server, limit)
            down.join()

    @staticmethod
    def _copy(source, sink, limit):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError):
            while limit > 0 and (data := source.recv(min(limit, 1 << 16))):
                sink.sendall(data)
                limit -= len(data)
        for end in (source, sink):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


class Federation(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self._folder = folder
        self._servers = self._swarms = 0

    def serve(self, *arguments, program=FEDAGG, **options):
        self._servers += 1
        server = Server(self._folder / f"server-{self._servers}", arguments, program, **options)
        self.callback(server.kill)
        return server

    def restart(self, server, *arguments):
        """Starts a new server with the run folder and the port of a server that has ended."""
        return self.serve(*arguments, f"--listen={server.address}", out=server.path)

    def client_options(self, server):
        """Returns the options with which a native client reaches `server`."""
        return {"server": server.address}

    def swarm(self, server, /, env=None, **options):
        self._swarms += 1
        swarm = Swarm(
            self._folder / f"swarm-{self._swarms}", self.client_options(server) | options, env
        )
        self.callback(swarm.kill)
        return swarm

    def start(self, function, *arguments):
        process = PROCESSES.Process(target=function, args=arguments)
        process.start()
        self.callback(process.join)
        self.callback(process.kill)
        return process

    def flower(self, server, client, ca=None):
        return self.start(_run_flower_client, server.address, client, ca)

    def native(self, server, client, /, **options):
        """Starts a native Python client. Only suites that have the Python package can use this."""
        return self.start(_run_native_client, client, self.client_options(server) | options)

    def peer(self, server):
        peer = Peer(server.address)
        self.callback(peer.close)
        return peer

    def run(self, clients, *arguments, status=0, **options):
        """Does a whole run, by default of one round, with Flower clients that must all exit 0."""
        defaults = ["--rounds=1", f"--min-clients={len(clients)}"]
        server = self.serve(*defaults, *arguments, **options)
        processes = [self.flower(server, client) for client in clients]
        assert server.wait() == status
        assert exit_codes(processes) == [0] * len(clients)
        return server


def exit_codes(processes):
    for process in processes:
        process.join(DEADLINE)
    return [process.exitcode for process in processes]
