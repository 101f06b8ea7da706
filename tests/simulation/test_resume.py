"""A resumed simulation gives the bytes of one that was never stopped."""

import collections
import os
import random
import shutil
import signal
import sqlite3
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from harness import DEADLINE, RunFolder
from toy import Adder, Drawer, Learner, Remembering, model_bytes, script, simulate

import fedagg
from fedagg._simulation import state_store

STATES = Path("run/checkpoints/simulation.sqlite")
FIXTURES = Path(__file__).parents[1] / "fixtures"


def query(sql):
    with closing(sqlite3.connect(STATES)) as database, database:
        return database.execute(sql).fetchall()


def test_a_resumed_simulation_gives_the_same_bytes_and_keeps_its_settings(caplog):
    settings = {"clients_per_round": 4, "optimizer": "fedyogi", "attack": "alie", "attackers": 2}
    simulate(Adder, 9, out="run", rounds=2, **settings)
    resumed = simulate(Adder, 9, out="run", rounds=5, **settings)
    assert model_bytes(resumed) == model_bytes(simulate(Adder, 9, rounds=5, **settings))
    assert resumed.rounds == RunFolder(Path("run")).rounds()
    assert caplog.text == ""
    with pytest.raises(ValueError, match=r"made with `attack` Alie\(z=None\), so it cannot be"):
        simulate(Adder, 9, out="run", rounds=6, **settings | {"attack": "ipm"})


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"clients_per_round": 3, "evaluate_every": 2},
        {"workers": 2},
        {"attack": "mimic", "attackers": 3},
        {"fleet": [fedagg.Device(seconds=1 + i) for i in range(9)]},
    ],
)
def test_the_clients_and_the_attack_go_on_where_they_stopped(settings, caplog):
    for rounds in (2, 4, 6):
        resumed = simulate(Remembering, 9, out="run", rounds=rounds, **settings)
    whole = simulate(Remembering, 9, rounds=6, **settings)
    assert model_bytes(resumed) == model_bytes(whole)
    assert [r["loss"] for r in resumed.rounds] == [r["loss"] for r in whole.rounds]
    assert caplog.text == ""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize("round", [1, 3])
@pytest.mark.parametrize("place", ["fit", "rule", "evaluate", "on_round"])
def test_a_stop_at_any_point_neither_loses_a_task_nor_counts_it_twice(place, round, number):
    with script(f"""
import os, time
done = []
def reach(place):
    if (place, len(done) + 1) == ({place!r}, {round}):
        os.kill(os.getpid(), {int(number)})
        for _ in range(9999): time.sleep(0.01)
class Stopping(toy.Remembering):
    def fit(self, model, config):
        if self.index == 1: reach("fit")
        return super().fit(model, config)
    def evaluate(self, model, config):
        if self.index == 1: reach("evaluate")
        return super().evaluate(model, config)
def mean(updates):
    reach("rule")
    return updates.weighted_mean(updates.weights)
toy.simulate(Stopping, out="run", rule=mean, on_round=lambda r: done.append(reach("on_round")))
""") as process:
        assert process.wait(DEADLINE) == -number

    def mean(updates):
        return updates.weighted_mean(updates.weights)

    resumed = simulate(Remembering, out="run", rule=mean, rounds=5)
    assert model_bytes(resumed) == model_bytes(simulate(Remembering, rule=mean, rounds=5))


def test_an_evaluation_that_was_not_recorded_is_repeated_from_the_same_state():
    """The clients have evaluated round 2 when the process is killed, but there is no record yet."""
    with script("""
import os
from fedagg._simulation.population import Population
run_tasks = Population.run_tasks
def run_and_die(self, batch):
    run_tasks(self, batch)
    if batch.kind == "evaluate" and batch.tasks()[0][1]["server_round"] == 2: os._exit(9)
Population.run_tasks = run_and_die
toy.simulate(toy.Remembering, out="run")
""") as process:
        assert process.wait(DEADLINE) == 9
    assert query("SELECT newest FROM stages") == [(5,)]
    assert model_bytes(simulate(Remembering, out="run")) == model_bytes(simulate(Remembering))


def test_every_checkpoint_has_its_states_and_older_states_are_removed():
    simulate(Remembering, out="run", rounds=12)
    assert query("SELECT max(n) FROM (SELECT count(*) n FROM states GROUP BY owner)") == [(6,)]
    for round in (11, 12):
        Path(f"run/checkpoints/{round:06}.model.safetensors").write_text("damaged")
    resumed = simulate(Remembering, out="run", rounds=13)
    assert model_bytes(resumed) == model_bytes(simulate(Remembering, rounds=13))


def test_a_state_may_be_larger_than_one_value_of_the_database(monkeypatch):
    whole = simulate(Learner)
    monkeypatch.setattr(state_store, "_PART_BYTES", 100)
    simulate(Learner, out="run", rounds=2)
    assert query("SELECT max(part) FROM states")[0][0] > 1
    assert model_bytes(simulate(Learner, out="run")) == model_bytes(whole)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (STATES.unlink, "is missing, so the clients cannot go on"),
        (lambda: STATES.write_text("text" * 100), "file is not a database"),
        (lambda: shutil.copy("early", STATES), "does not hold the states of round 2"),
        (lambda: query("UPDATE states SET bytes = zeroblob(9)"), "is damaged"),
        (lambda: query("UPDATE stages SET version = 2"), "was written by a newer fedagg"),
    ],
)
def test_a_run_does_not_go_on_without_its_states(damage, message):
    simulate(Learner, out="run", rounds=1)
    shutil.copy(STATES, "early")
    simulate(Learner, out="run", rounds=2)
    shutil.copy(STATES, "intact")
    damage()
    with pytest.raises((ValueError, fedagg.RunFailedError), match=f"simulation.sqlite.*{message}"):
        simulate(Learner, out="run")
    shutil.copy("intact", STATES)
    assert model_bytes(simulate(Learner, out="run")) == model_bytes(simulate(Learner))


def holding(state):
    class Holding(Adder):
        def fit(self, model, config):
            if config["server_round"] == 1:
                self.state = state
            return model, 1, {"type": type(self.state).__name__}

    return Holding


def test_plain_data_resumes_without_allow_pickle():
    state = SimpleNamespace(
        arrays=[np.eye(2), np.eye(4)[::2, ::2], np.float32(1), np.array(["a"])],
        generators=(np.random.default_rng(0), np.random.RandomState(0), random.Random(0)),
        containers=[collections.defaultdict(list), collections.deque([1j]), {1}, range(2)],
    )
    simulate(holding(state), out="run", rounds=1)
    run = simulate(holding(state), out="run")
    assert run.rounds[-1]["fit"]["clients"]["0"]["metrics"] == {"type": "SimpleNamespace"}


class MakesFolder:
    def __reduce__(self):
        return os.makedirs, ("made", 0o777, True)


@pytest.mark.parametrize("workers", [None, 1])
def test_a_folder_runs_no_code_unless_the_user_allows_it(workers):
    simulate(holding(MakesFolder()), out="run", rounds=1, evaluate_every=0)
    with pytest.raises(ValueError, match=r"holds 'os\.makedirs'.*give allow_pickle=True"):
        simulate(Adder, out="run", evaluate_every=0, workers=workers)
    assert not Path("made").exists()
    simulate(Adder, out="run", evaluate_every=0, workers=workers, allow_pickle=True)
    assert Path("made").exists()


def test_clients_that_the_caller_keeps_are_told_what_a_resumed_run_lacks(caplog):
    class Counting(Adder):
        def fit(self, model, config):
            self.index += 1
            return super().fit(model, config)

    for rounds in (1, 2):
        assert caplog.text == ""
        simulate([Counting(i) for i in range(3)].__getitem__, out="run", rounds=rounds)
    assert "fit changes self.index, but a resumed simulation restores only" in caplog.text


def test_a_generator_that_has_moved_gets_a_warning(caplog):
    simulate(lambda i: Drawer(random.Random(i), lambda held: 0.0), out="run", rounds=1)
    simulate(lambda i: Drawer([random.Random(i)], lambda held: 0.0), out="run")
    assert caplog.text.count("client 0 no longer has the random generator self.held;") == 1


def test_a_resumed_fleet_does_not_repeat_its_first_rounds():
    for rounds in range(1, 5):
        run = simulate(fleet=[fedagg.Device(jitter=0.5)] * 3, out="run", rounds=rounds)
    assert len({record["seconds"]["fit"] for record in run.rounds}) == 4


def test_the_first_format_version_resumes():
    shutil.copytree(FIXTURES / "simulation-v1", "run")
    settings = {"attack": "mimic", "attackers": 1, "rounds": 4}
    resumed = simulate(Remembering, 4, out="run", **settings)
    assert model_bytes(resumed) == model_bytes(simulate(Remembering, 4, **settings))
