"""workers="ray", on a real cluster of two nodes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from harness import ROOT, run_to_the_end

HERE = Path(__file__).parent
LOOPBACK_ONLY = ROOT / "scripts/lib/loopback_only.sh"


@pytest.fixture(scope="module")
def seen():
    if subprocess.run([LOOPBACK_ONLY, "true"]).returncode != 0:
        pytest.skip("Ray is started only in a network namespace, and this user cannot make one")
    env = os.environ | {"PYTHONPATH": f"{HERE}:{os.environ.get('PYTHONPATH', '')}"}
    output = run_to_the_end(LOOPBACK_ONLY, sys.executable, HERE / "on_two_nodes.py", env=env)
    return json.loads(output.split("seen ")[-1].splitlines()[0])


def test_both_nodes_work_and_give_the_bytes_of_one_process(seen):
    assert seen["two nodes"]["nodes"] == 2
    assert seen["two nodes"]["model"] == seen["local"]["model"]


def test_a_lost_node_changes_nothing(seen):
    assert seen["lost node"]["model"] == seen["local"]["model"]


def test_clients_get_the_clusters_gpus(seen):
    assert seen["gpu"] == {"model": seen["local"]["model"], "nodes": 1, "gpus": ["0"]}


def test_the_connection_is_left_as_it_was(seen):
    assert (seen["left connected"], seen["stayed connected"]) == (False, True)


def test_errors_name_their_cause(seen):
    assert seen["no cluster"][0] == "ConnectionError"
    assert "no node of the Ray cluster has {'num_cpus': 2}" in seen["too large"][1]
    assert "IndexError" in seen["bad make_client"][0]
