"""The wheels work on each version of Python. `scripts/test package` names each in a variable."""

import os
import subprocess

import pytest
from harness import DEADLINE, run_to_the_end
from wheels import (
    DIST,
    check_needs_only_ubuntu_22_04,
    check_runs_a_flower_app,
    package,
    python_prefix,
    unpack_binaries,
)

pytestmark = pytest.mark.skipif(
    "FEDAGG_PYTHON_3_10" not in os.environ, reason="there is no micromamba to get the Pythons with"
)

PROGRAM = """
import threading
import fedagg, fedagg.track, numpy as np

class Client:
    def get_parameters(self, config):
        return [np.zeros(1)]

    def fit(self, parameters, config):
        return [parameters[0] + 1], 1, {}

def join(address):
    threading.Thread(target=fedagg.start_client, args=(address, Client())).start()

def fail(round, model):
    return {"metric": 1 / (round - 2)}

updates = np.array([[1.0], [2], [90]])
assert fedagg.aggregate(updates, rule="median") == [2]
assert fedagg.simulate(lambda index: Client(), 3, rounds=2, workers=2).model == [2]
settings = {"listen": "127.0.0.1:0", "min_clients": 1, "log_format": "json"}
assert fedagg.serve(rounds=3, out="served", on_listen=join, **settings).model == [3]
fedagg.simulate(lambda index: Client(), 3, rounds=3, out="failed", evaluate=fail)
"""


def install(version, folder, requirement="fedagg"):
    """Lets pip choose a wheel for a new virtual environment, and returns the interpreter."""
    run_to_the_end(python_prefix(version) / "bin/python", "-m", "venv", folder / "venv")
    pip = [folder / "venv/bin/pip", "install", "--quiet", "--no-compile"]
    run_to_the_end(*pip, "--no-index", "--no-deps", f"--find-links={DIST}", "fedagg")
    run_to_the_end(*pip, requirement)  # This adds the dependencies.
    return folder / "venv/bin/python"


@pytest.mark.parametrize("tag", ["cp310-cp310", "cp312-abi3"])
def test_a_wheel_needs_nothing_newer_than_ubuntu_22_04(tag, tmp_path):
    wheel = package(f"fedagg-*-{tag}-*_x86_64.whl")
    check_needs_only_ubuntu_22_04(unpack_binaries(wheel, tmp_path))


@pytest.mark.parametrize("version", ["3.10", "3.12", "3.13", "3.14"])
def test_it_aggregates_simulates_and_serves(version, tmp_path):
    python = install(version, tmp_path)
    uses_stable_abi = any(tmp_path.glob("venv/lib/*/site-packages/fedagg/_native.abi3.so"))
    assert uses_stable_abi == (version != "3.10")
    ended = subprocess.run(
        [python, "-c", PROGRAM], cwd=tmp_path, capture_output=True, text=True, timeout=DEADLINE
    )
    assert "ZeroDivisionError: division by zero" in ended.stderr, ended.stderr
    assert f"To continue with it, give out='{tmp_path / 'failed'}'" in ended.stderr
    assert run_to_the_end(python.with_name("fedagg"), "--version").startswith("fedagg ")


def test_a_flower_app_runs_on_python_3_10(tmp_path):
    check_runs_a_flower_app([install("3.10", tmp_path, "fedagg[flower]")], tmp_path)
