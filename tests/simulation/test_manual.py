"""Runs the Python blocks of the manual's pages on simulation and on the server from Python."""

import re
import threading

import numpy as np
import pytest
from harness import ROOT, free_port
from toy import Learner, model_bytes

import fedagg

RECIPES = ["Central evaluation", "A learning-rate schedule", "FedProx", "A new rule"]


def blocks_of(page):
    """Returns the first Python block under each heading."""
    sections = re.split(r"^#+ (?=[A-Z])", (ROOT / "docs" / page).read_text(), flags=re.MULTILINE)
    return {
        text.split("\n")[0]: text.split("```python\n")[1].split("```")[0]
        for text in sections
        if "```python" in text
    }


BLOCKS = blocks_of("simulation.md")


@pytest.fixture(scope="module")
def results():
    """The variables after each block, when the blocks run in order."""
    variables, after = {}, {}
    for title, code in BLOCKS.items():
        exec(code, variables)
        after[title] = dict(variables)
    return after


def accuracy(results, run):
    return results["Central evaluation"]["evaluate"](0, run.model)["accuracy"]


def test_every_block_is_run_and_the_recipes_are_short():
    assert len(BLOCKS) == (ROOT / "docs/simulation.md").read_text().count("```python")
    assert all(len(BLOCKS[title].splitlines()) < 20 for title in RECIPES)


@pytest.mark.parametrize("title", BLOCKS)
def test_each_example_learns(results, title):
    assert accuracy(results, results[title]["run"]) > 0.75


def test_central_evaluation_chooses_the_best_round(results):
    rounds = results["Central evaluation"]["run"].rounds
    best = max(record["server"]["metrics"]["accuracy"] for record in rounds)
    assert rounds[-1]["best"]["value"] == best


def test_the_schedule_and_the_proximal_term_change_the_training(results):
    variables = results["FedProx"]
    plain = fedagg.simulate(variables["Client"], **variables["common"])
    assert model_bytes(results["A learning-rate schedule"]["run"]) != model_bytes(plain)
    assert np.linalg.norm(variables["run"].model[0]) < np.linalg.norm(plain.model[0])


def test_the_new_rule_keeps_no_attacker_where_fedavg_suffers(results):
    variables = results["A new rule"]
    for record in variables["run"].rounds:
        assert sorted(map(int, record["kept"])) == list(range(80))
    plain = fedagg.simulate(
        variables["Client"], attack="gaussian", attackers=20, **variables["common"]
    )
    assert accuracy(results, plain) < accuracy(results, variables["run"])


def test_the_rule_of_the_python_page_is_multi_krum():
    rows = np.random.default_rng(0).normal(size=(9, 20))
    variables = {"np": np, "fedagg": fedagg, "state_dicts": rows}
    exec(blocks_of("python.md")["A rule of your own"], variables)
    assert (
        variables["state"].tolist()
        == fedagg.aggregate(rows, rule="multi-krum", byzantine=2).tolist()
    )


def test_the_servers_example():
    address = f"127.0.0.1:{free_port()}"
    code = blocks_of("python-server.md")["The server from Python"]
    clients = [
        threading.Thread(target=fedagg.start_client, args=(address, Learner(i)), daemon=True)
        for i in range(3)
    ]
    for client in clients:
        client.start()
    variables = {}
    exec(code.replace("rounds=20,", f"rounds=20, listen={address!r},"), variables)
    for client in clients:
        client.join()
    rounds = variables["run"].rounds
    assert len(rounds) == 20
    assert rounds[-1]["loss"] < rounds[0]["loss"]
