"""fedagg.simulate: repeatable bytes, workers, and large populations."""

import json
import os
import random
import signal
import weakref
from pathlib import Path

import numpy as np
import pytest
from harness import DEADLINE, RunFolder, wait_for
from toy import Adder, Learner, model_bytes, multi_krum, read_until, script, serve, simulate

import fedagg


def test_a_simulation_writes_nothing_and_opens_no_socket(capsys):
    def sockets():
        links = (os.path.realpath(f"/proc/self/fd/{name}") for name in os.listdir("/proc/self/fd"))
        return {link for link in links if "socket:" in link}

    before = sockets()
    run = simulate(progress=True, evaluate=lambda round, model: {"new": len(sockets() - before)})
    assert run.model[0].tolist() == [6, 6, 6]
    assert [record["server"]["metrics"]["new"] for record in run.rounds] == [0, 0, 0]
    assert (run.out, os.listdir()) == (None, [])
    assert "3/3" in (bar := capsys.readouterr().err)
    assert "loss 6" in bar


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"clients_per_round": 5, "seed": 7, "optimizer": "fedadam"},
        {"rule": "bulyan", "byzantine": 1, "pre": ["nnm"]},
        {"rule": "centered-clipping", "rule_option": {"tau": 1}, "pre": ["bucketing"], "seed": 3},
        {"pre": ["clip"], "select": "strongest", "rank_by": "size", "clients_per_round": 4},
        {"rule": multi_krum, "byzantine": 2, "require": "size > 20"},
    ],
)
def test_the_bytes_are_those_of_a_deterministic_run_over_grpc(settings):
    real = serve(Learner, 12, rounds=4, deterministic=True, **settings)
    simulated = simulate(Learner, 12, rounds=4, **settings)
    assert model_bytes(simulated) == model_bytes(real)
    for key in ("selected", "kept", "scores", "loss"):
        assert [r[key] for r in simulated.rounds] == [r[key] for r in real.rounds]


SHARED = np.zeros(50, np.float32)


class Careless(Learner):
    """Uses the global generators, and returns a view of memory that all clients share."""

    def __init__(self, index):
        super().__init__(index)
        self.offset = np.random.normal()

    def fit(self, model, config):
        model, examples, metrics = super().fit(model, config)
        SHARED[:] = model[0] + 0.01 * (self.offset + random.random() + np.random.normal(size=50))
        return [SHARED, model[1]], examples, metrics


@pytest.mark.parametrize(
    "settings",
    [
        {
            "select": lambda round, clients: random.sample(
                clients, 9 + clients[0].properties["size"]
            )
        },
        {"attack": "gaussian", "attackers": 5, "rule": "median", "clients_per_round": 20},
        {
            "fleet": lambda i: fedagg.Device(seconds=1 + i, jitter=0.3, drop_out=0.1),
            **{"select": "speed", "clients_per_round": 8, "over_select": 1.5},
        },
    ],
)
def test_the_same_seed_gives_the_same_run_with_any_number_of_workers(settings):
    runs = [simulate(Careless, 40, seed=1, workers=n, **settings) for n in (None, 1, 3)]
    for run in runs[1:]:
        assert model_bytes(run) == model_bytes(runs[0])
        assert run.rounds == runs[0].rounds
    assert model_bytes(simulate(Careless, 40, seed=2, **settings)) != model_bytes(runs[0])


def test_the_callers_random_numbers_are_not_disturbed():
    def draws():
        return random.random(), np.random.random()

    random.seed(5), np.random.seed(5)
    expected = draws()
    random.seed(5), np.random.seed(5)
    simulate(Careless, fit_config=lambda round, client: {"noise": random.random()})
    assert draws() == expected


def test_only_the_cohorts_clients_are_made():
    made = []
    run = simulate(
        lambda i: made.append(i) or Adder(i),
        500,
        clients_per_round=4,
        evaluate_every=0,
        fit_config=lambda round, client: {"rate": 1},
    )
    assert made[:2] == [0, 0]  # It is searched for generators, and gives the initial parameters.
    assert sorted(map(str, made[2:])) == sorted(n for r in run.rounds for n in r["selected"])


def test_a_failed_run_keeps_what_it_has():
    with pytest.raises(fedagg.RunFailedError) as raised:
        simulate(fit_config=lambda round, client: {"rate": np.nan if round == 3 else 1})
    assert raised.value.run.model[0].tolist() == [4, 4, 4]
    assert [r["status"] for r in raised.value.run.rounds] == ["ok"] * 2 + ["failed"] * 3


def test_two_simulations_cannot_share_a_process():
    with pytest.raises(RuntimeError, match="another simulation is running"):
        simulate(on_round=lambda record: simulate())


def test_a_client_is_freed_when_its_task_is_done():
    alive, counts = weakref.WeakSet(), []

    def make_client(index):
        counts.append(len(alive))
        alive.add(client := Learner(index))
        return client

    simulate(make_client, 50)
    assert max(counts) == 0


class Faulty(Adder):
    def fit(self, model, config):
        if self.index < 6:
            raise KeyError(f"column {self.index}")
        return super().fit(model, config)


@pytest.mark.parametrize("workers", [None, 2])
def test_a_clients_exception_fails_only_its_task_and_is_shown_once(workers, caplog):
    run = simulate(Faulty, 20, workers=workers)
    rejected = run.rounds[0]["rejected"]
    assert rejected[0] == {"client": "0", "reason": "fit failed: KeyError: 'column 0'"}
    assert len(rejected) == 6
    assert caplog.text.count("Traceback") == 1
    assert "15 more of the kind: round N: no usable update from N" in caplog.text
    with pytest.raises(fedagg.RunFailedError, match="KeyError: 'column 0'"):
        simulate(Faulty, 6, workers=workers)


@pytest.mark.parametrize("workers", [None, 2])
def test_an_exception_in_make_client_is_raised(workers):
    with pytest.raises(IndexError):
        simulate(lambda i: [Adder(0), Adder(1)][i], workers=workers)


def test_a_worker_that_dies_ends_the_run():
    with pytest.raises(RuntimeError, match="worker process"):
        simulate(lambda i: os._exit(3), workers=1)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"clients": 0}, "clients must be a whole number from 1"),
        ({"make_client": [Adder(0)]}, "make_client must be a function"),
        ({"make_client": lambda i: None}, r"make_client\(0\): expected a NumPyClient"),
        ({"workers": 0}, "workers must be a whole number from 1"),
        ({"workers": "spark"}, 'a number of processes or "ray"'),
        ({"clients_per_round": 4}, "clients_per_round=4 is over clients=3"),
        ({"rule": "krum", "byzantine": 1}, "needs 5 updates, but `clients` is 3"),
        ({"attack": "ipm"}, "an attack needs attackers"),
        ({"attackers": 1}, "attackers need an attack"),
        ({"attack": "flip", "attackers": 1}, "unknown attack 'flip': choose from sign-flip"),
        ({"attack": "ipm", "attackers": 4}, "attackers must be among the 3 clients"),
        ({"fleet": [fedagg.Device()]}, "fleet has 1 devices for 3 clients"),
        ({"fleet": [{"drop_out": 2}] * 3}, "fleet: drop_out must be a number from 0 to 1"),
        ({"duration": 5}, "duration needs a fleet"),
        ({"http": "127.0.0.1:0"}, "`http` needs `out`"),
        ({"wait_for_commands": True}, "`wait_for_commands` cannot be combined with a simulation"),
    ],
)
def test_wrong_arguments_are_named(keywords, message):
    with pytest.raises(ValueError, match=message):
        simulate(**keywords)


def test_the_networks_keywords_are_refused():
    with pytest.raises(TypeError, match="no keyword 'listen', because it uses no network"):
        simulate(listen="127.0.0.1:0")


@pytest.mark.parametrize(
    ("workers", "number"), [(None, signal.SIGINT), (2, signal.SIGINT), (2, signal.SIGKILL)]
)
def test_a_stopped_simulation_leaves_no_worker_and_resumes(workers, number):
    with script(f"""
import os, time
class Stuck(toy.Adder):
    def fit(self, model, config):
        if config["server_round"] == 2 and self.index == 0:
            print("stuck", os.getpid(), flush=True)
            time.sleep(999)
        return super().fit(model, config)
toy.simulate(Stuck, workers={workers}, out="run")
""") as process:
        worker = Path("/proc", read_until(process, "stuck").split()[-1])
        # Python's sleep misses a signal that arrives just before it blocks.
        wait_for(lambda: " S " in (worker / "stat").read_text())
        process.send_signal(number)
        assert process.wait(DEADLINE) == -number
        wait_for(lambda: not worker.exists() or " Z " in (worker / "stat").read_text())
    assert simulate(out="run").model[0].tolist() == [6, 6, 6]


def test_a_large_population_stays_small_and_so_do_its_records():
    with script("""
import resource
run = toy.simulate(clients=100_000, clients_per_round=100)
print(run.rounds[-1]["selection"]["unlisted"], resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
""") as process:
        unlisted, kibibytes = process.communicate(timeout=DEADLINE)[0].rsplit(" ", 1)
    assert unlisted == "{'not drawn': 99900}"
    assert int(kibibytes) * 1024 < 1e9


@pytest.mark.parametrize("deterministic", [True, False])
def test_the_checkpoints_of_a_large_fleet_follow_the_cohort_and_lose_no_history(deterministic):
    settings = {"clients": 3000, "clients_per_round": 10, "deterministic": deterministic}
    simulate(out="run", rounds=4, **settings)
    assert len(json.loads(Path("run/checkpoints/000004.json").read_text())["clients"]) <= 30
    run = simulate(out="run", rounds=6, **settings)
    assert model_bytes(run) == model_bytes(simulate(rounds=6, **settings))
    clients = RunFolder(Path("run")).fleet()["clients"]
    assert len(clients) == 3000
    used = [name for record in run.rounds for name in record["accepted"]]
    assert {n: c["used"] for n, c in clients.items() if c["used"]} == {
        n: used.count(n) for n in used
    }


def test_partition_gives_every_example_to_one_client():
    labels = np.repeat(np.array(list("abcdefghij")), 600)

    def commonest_share(alpha):
        parts = fedagg.partition(labels, 20, alpha)
        assert sorted(np.concatenate(parts)) == list(range(6000))
        return np.mean([np.unique(labels[p], return_counts=True)[1].max() / len(p) for p in parts])

    assert commonest_share(1000) < 0.16 < 0.25 < commonest_share(0.5) < 0.5 < commonest_share(0.05)
    assert min(map(len, fedagg.partition(labels, 5000, 0.01))) == 1
    first, again, other = (fedagg.partition(labels, 3, seed=seed)[0] for seed in (1, 1, 2))
    assert first.tolist() == again.tolist() != other.tolist()
    with pytest.raises(ValueError, match="clients must be from 1 to the 6000 examples"):
        fedagg.partition(labels, 6001)
