"""Tests what the server learns when a site's code fails, and start_client at interpreter exit."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness import DEADLINE

import fedagg

SECRET = "patient 0042"


def leak(*_, **__):
    raise ValueError(SECRET)


class Site:
    def __init__(self, **methods):
        vars(self).update(methods)

    def get_parameters(self, config):
        return [np.zeros(2, np.float32)]

    def fit(self, parameters, config):
        return parameters, 1, {}


class Unreadable:
    def __array__(self, *_, **__):
        raise TypeError(SECRET)


def all_that_the_server_has(server):
    server.wait()
    files = [path.read_text("latin-1") for path in server.path.rglob("*") if path.is_file()]
    return "\n".join([server.log(), server.output(), *files])


def run(federation, client, **options):
    server = federation.serve("--rounds=1", "--min-clients=1")
    with ThreadPoolExecutor() as pool:
        pool.submit(fedagg.start_client, server.address, client, **options)
        return all_that_the_server_has(server)


FAULTS = {
    "get_parameters": {"get_parameters": leak},
    "fit": {"fit": leak},
    "evaluate": {"evaluate": leak},
    "loss": {"evaluate": lambda *_: (SECRET, 1, {})},
    "array": {"fit": lambda *_: ([Unreadable()], 1, {})},
}


@pytest.mark.parametrize("fault", FAULTS)
def test_only_an_exceptions_type_leaves_the_site(federation, caplog, fault):
    seen = run(federation, Site(**FAULTS[fault]))
    assert SECRET not in seen
    assert "ValueError" in seen
    assert SECRET in caplog.text


@pytest.mark.parametrize("share", [False, True])
def test_nothing_of_a_failed_get_properties_leaves(federation, share):
    assert SECRET not in run(federation, Site(get_properties=leak), share_errors=share)


def test_a_site_may_opt_in(federation):
    assert f"ValueError: {SECRET}" in run(federation, Site(fit=leak), share_errors=True)
    with pytest.raises(ValueError, match="True or False"):
        fedagg.start_client("127.0.0.1:1", Site(), share_errors="false")


def test_a_failed_sync_reports_only_the_type(federation):
    server = federation.serve("--min-clients=1", "--wait-for-commands")
    federation.native(server, Site(), on_model=leak)
    output = server.ctl("sync", status=1)
    assert "ValueError" in output + server.log()
    assert SECRET not in output + server.log()


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        (SECRET, "it must return (parameters, num_examples, metrics)"),
        (([SECRET], 1, {}), "expected an array, got str"),
        (([np.zeros(2)], SECRET, {}), "num_examples must be a whole number, not a str"),
        (([np.zeros(2)], 1, SECRET), "metrics must be a dict, not a str"),
        (([np.zeros(3)], 1, {}), "expected float32 (2,), got float64 (3,)"),
        (([np.zeros(2, np.longdouble)], 1, {}), "float128 is not supported"),
    ],
)
def test_fedaggs_own_errors_still_reach_the_operator(federation, result, cause):
    seen = run(federation, Site(fit=lambda *_: result))
    assert cause in seen
    assert SECRET not in seen


# The main thread ends once the daemon thread is busy. A slow finalizer gives the daemon thread time
# to wake up during the shutdown.
DAEMON = """
import sys, threading, time, types
import numpy as np
import fedagg

busy = threading.Event()

class Site:
    def get_properties(self, config):
        if sys.argv[2] == "waiting":
            threading.Timer(0.5, busy.set).start()
        return {}

    def fit(self, parameters, config):
        while True:
            busy.set()
            if sys.argv[2] == "aggregating":
                fedagg.aggregate(np.ones((9, 100_000)), rule="median")
            else:
                time.sleep(0.001)

class Slow:
    def __del__(self, sleep=time.sleep):
        sleep(0.5)

sys.modules["slow"] = types.ModuleType("slow")
sys.modules["slow"].slow = Slow()
threading.Thread(target=fedagg.start_client, args=(sys.argv[1], Site()), daemon=True).start()
busy.wait()
"""


@pytest.mark.parametrize("state", ["waiting", "training", "aggregating"])
def test_a_client_on_a_daemon_thread_lets_the_interpreter_exit(federation, state):
    server = federation.serve(f"--min-clients={2 if state == 'waiting' else 1}")
    command = [sys.executable, "-c", DAEMON, server.address, state]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=DEADLINE)
    assert (ended.returncode, ended.stderr) == (0, "")
    if state != "waiting":
        server.wait_for_log("said goodbye")
