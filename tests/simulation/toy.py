"""Small clients, and a way to run them against fedagg.serve over gRPC."""

import random
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import fedagg


class Adder:
    """Adds its index plus one to every value, times the config's `rate`."""

    def __init__(self, index):
        self.index = index

    def get_parameters(self, config):
        return [np.zeros(3, np.float32)]

    def fit(self, model, config):
        return [model[0] + (self.index + 1) * config.get("rate", 1)], 1, dict(config)

    def evaluate(self, model, config):
        return float(model[0][0]), 1, dict(config)


class Learner:
    """Fits a linear model to its own data, with momentum that it keeps between rounds."""

    def __init__(self, index):
        self.index = index
        self.inputs = np.random.default_rng(index).normal(size=(20 + index, 50)).astype(np.float32)
        self.state = {"momentum": np.zeros(50, np.float32)}

    def get_properties(self, config):
        return {"size": len(self.inputs)}

    def get_parameters(self, config):
        weights = np.random.default_rng(self.index).normal(size=50).astype(np.float32)
        return {"weights": weights, "steps": np.zeros((), np.int64)}

    def error(self, weights):
        return self.inputs @ (weights - 1)

    def fit(self, model, config):
        self.state["momentum"] *= 0.5
        self.state["momentum"] += self.error(model[0]) @ self.inputs / len(self.inputs)
        return [model[0] - 0.1 * self.state["momentum"], model[1] + 1], len(self.inputs), {}

    def evaluate(self, model, config):
        return float(np.mean(self.error(model[0]) ** 2)), len(self.inputs), {}


class Drawer(Adder):
    """Adds the number that `draw` takes from what the client holds."""

    def __init__(self, held, draw):
        self.held, self.draw = held, draw

    def fit(self, model, config):
        number = self.draw(self.held)
        return [model[0] + np.float32(number)], 1, {"draw": number}


class Remembering(Adder):
    """Its updates depend on every task that it has had, through its state and its generator."""

    def __init__(self, index):
        self.index, self.state = index, 0
        self.sampler = SimpleNamespace(generator=random.Random(index))

    def get_parameters(self, config):
        return [np.full(3, self.sampler.generator.random(), np.float32)]

    def fit(self, model, config):
        self.state += 1
        step = [self.state * self.sampler.generator.random() for _ in range(3)]
        return [model[0] + np.float32(step)], 1, {}

    def evaluate(self, model, config):
        self.state += 1
        return self.sampler.generator.random(), 1, {}


def multi_krum(updates):
    n, f = len(updates), updates.byzantine
    scores = np.sort(updates.distances(), axis=1)[:, 1 : n - f - 1].sum(axis=1)
    weights = np.zeros(n)
    weights[np.argsort(scores, kind="stable")[: n - f]] = 1
    return updates.weighted_mean(weights)


def simulate(make_client=Adder, clients=3, **keywords):
    return fedagg.simulate(make_client, clients, **{"progress": False, "rounds": 3} | keywords)


def serve(make_client=Adder, clients=3, **keywords):
    """Runs fedagg.serve, with each client on a thread that gives up soon after the server stops."""
    threads = []

    def run_client(address, index):
        with suppress(ConnectionError, fedagg.RunFailedError):
            client = make_client(index)
            fedagg.start_client(address, client, name=str(index), reconnect_timeout=0.2)

    def start_clients(address):
        for index in range(clients):
            threads.append(threading.Thread(target=run_client, args=(address, index)))
            threads[-1].start()

    defaults = {"listen": "127.0.0.1:0", "min_clients": clients, "rounds": 3, "join_timeout": 60}
    try:
        return fedagg.serve(on_listen=start_clients, **defaults | keywords)
    finally:
        for thread in threads:
            thread.join()


def model_bytes(run):
    arrays = run.model.values() if isinstance(run.model, dict) else run.model
    return [array.tobytes() for array in arrays]


def succeeded(run):
    return [record for record in run.rounds if record["status"] == "ok"]


@contextmanager
def script(text, **options):
    """Starts a Python program that has imported this module. Its output goes to one pipe."""
    from harness import running

    start = f"import sys; sys.path.insert(0, {str(Path(__file__).parent)!r}); import fedagg, toy\n"
    # A shell's background job inherits an ignored SIGINT, and Python then leaves it ignored.
    start += "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with running(sys.executable, "-uc", start + text, **pipes, **options) as process:
        yield process


def read_until(process, text):
    lines = []
    for line in process.stdout:
        lines.append(line)
        if text in line:
            return line
    raise AssertionError(f"the program ended without {text!r}:\n{''.join(lines)}")
