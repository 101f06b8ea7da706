"""Starts two Ray nodes, simulates on them, and prints what happened as JSON."""

import json
import os
import tempfile
import time
from pathlib import Path

import ray
import toy
from ray.cluster_utils import Cluster


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)


class Located(toy.Learner):
    def evaluate(self, model, config):
        loss, examples, _ = super().evaluate(model, config)
        node = ray.get_runtime_context().get_node_id() if ray.is_initialized() else ""
        if "meet_in" in config:  # Otherwise one node may do all before the other has started.
            Path(config["meet_in"], node).touch()
            wait_for(lambda: len(os.listdir(config["meet_in"])) == 2)
        return loss, examples, {"node": node, "gpu": os.environ.get("CUDA_VISIBLE_DEVICES", "")}


def simulate(**keywords):
    settings = {"attack": "min-max", "attackers": 3, "rule": "median", "clients_per_round": 16}
    run = toy.simulate(Located, 30, **settings | keywords)
    answers = [answer for r in run.rounds for answer in r["evaluate"]["clients"].values()]
    return {
        "model": b"".join(toy.model_bytes(run)).hex(),
        "nodes": len({answer["metrics"]["node"] for answer in answers}),
        "gpus": sorted({answer["metrics"]["gpu"] for answer in answers}),
    }


def error_of(function, **keywords):
    try:
        function(workers="ray", **keywords)
    except Exception as error:
        return [type(error).__name__, str(error)]


def add_node(**resources):
    return cluster.add_node(num_cpus=1, object_store_memory=100 * 2**20, **resources)


seen = {"local": simulate(), "no cluster": error_of(simulate)}
cluster = Cluster()
try:
    add_node(include_dashboard=False)
    second = add_node()
    os.environ["RAY_ADDRESS"] = cluster.address
    with tempfile.TemporaryDirectory() as folder:
        seen["two nodes"] = simulate(workers="ray", evaluate_config={"meet_in": folder})
    seen["left connected"] = ray.is_initialized()

    ray.init()
    seen["too large"] = error_of(simulate, client_resources={"num_cpus": 2})
    seen["bad make_client"] = error_of(toy.simulate, make_client=lambda i: [][i])

    def remove_node(record):
        if record["round"] == 1:
            cluster.remove_node(second)

    seen["lost node"] = simulate(workers="ray", on_round=remove_node)
    add_node(num_gpus=1)  # Ray takes this number on trust, and only sets CUDA_VISIBLE_DEVICES.
    seen["gpu"] = simulate(workers="ray")
    seen["stayed connected"] = ray.is_initialized()
finally:
    ray.shutdown()
    cluster.shutdown()
print("seen", json.dumps(seen))
