"""What a simulated client keeps between tasks, and what it is told about the rest."""

import copy
import functools
import itertools
import random
from collections import deque
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
from harness import DEADLINE
from toy import Adder, Drawer, Learner, model_bytes, script, serve, simulate


class Counter(Adder):
    def __init__(self, index):
        super().__init__(index)
        self.state = 0
        self.forgotten = 0

    def fit(self, model, config):
        self.state += 1
        self.forgotten += 1
        return model, 1, {"kept": self.state, "forgotten": self.forgotten}


@pytest.mark.parametrize("workers", [None, 2])
def test_state_is_kept_and_other_attributes_get_a_warning(workers, caplog):
    run = simulate(Counter, workers=workers)
    assert run.rounds[-1]["fit"]["metrics"] == {"kept": 3, "forgotten": 1}
    assert caplog.text.count("fit changes self.forgotten, but each task gets a new client") == 1


@pytest.mark.parametrize("memory", [np.zeros((1, 3)), [np.zeros(3)], {0: 0}])
def test_a_container_that_fit_changes_in_place_gets_the_warning_too(memory, caplog):
    class Moving(Adder):
        def __init__(self, index):
            super().__init__(index)
            self.memory, self.cycle = copy.deepcopy(memory), self

        def fit(self, model, config):
            self.memory[0] += 1
            return super().fit(model, config)

    simulate(Moving)
    assert "fit changes self.memory" in caplog.text


def test_a_state_that_shares_an_object_with_an_attribute_is_refused():
    class Aliased(Learner):
        def __init__(self, index):
            super().__init__(index)
            self.momentum = self.state["momentum"]

    with pytest.raises(ValueError, match=r"self\.state shares an object with self\.momentum"):
        simulate(Aliased, initial_model=[np.zeros(50, np.float32), np.zeros((), np.int64)])


def test_clients_that_the_caller_keeps_get_no_warning(caplog):
    run = simulate([Counter(i) for i in range(3)].__getitem__)
    assert run.rounds[-1]["fit"]["metrics"] == {"kept": 3, "forgotten": 3}
    assert caplog.text == ""


@dataclass(slots=True)
class Sampler:
    inner: object = None
    position: int = 0


@pytest.mark.parametrize(
    ("helper", "change", "path"),
    [
        (Sampler, lambda h: setattr(h, "position", 1), "self.helper.position"),
        (
            lambda: Sampler({"seen": []}),
            lambda h: h.inner["seen"].append(1),
            "self.helper.inner['seen'][0]",
        ),
        (lambda: list(range(1000)), lambda h: h.reverse(), "self.helper"),
        (lambda: itertools.cycle("ab"), next, "self.helper"),
        (Sampler, lambda h: setattr(h, "inner", random.Random(0)), "self.helper.inner"),
    ],
)
def test_a_change_within_an_object_gets_the_warning(helper, change, path, caplog):
    class Changing(Adder):
        def __init__(self, index):
            self.index, self.helper = index, helper()

        def fit(self, model, config):
            change(self.helper)
            return super().fit(model, config)

    simulate(Changing)
    assert f"fit changes {path}, but" in caplog.text


def test_the_warning_names_every_attribute_and_sees_into_flowers_records(caplog):
    from flwr.app import ConfigRecord, RecordDict

    class Recording(Counter):
        def __init__(self, index):
            super().__init__(index)
            self.records = RecordDict({"counts": ConfigRecord({"fits": 0})})

        def fit(self, model, config):
            self.records["counts"]["fits"] += 1
            return super().fit(model, config)

    simulate(Recording)
    assert "fit changes self.forgotten, self.records" in caplog.text


def test_a_state_that_is_a_view_of_a_nested_attribute_is_refused():
    class Viewing(Adder):
        def __init__(self, index):
            self.index, self.helper = index, Sampler(np.zeros(4))
            self.state = {"tail": self.helper.inner[2:]}

    with pytest.raises(ValueError, match=r"shares an object with self\.helper\.inner"):
        simulate(Viewing)


def test_a_state_that_can_be_called_is_kept():
    class Calling(Adder):
        state = functools.partial(int, 0)

        def fit(self, model, config):
            self.state = functools.partial(int, self.state() + 1)
            return model, 1, {"count": self.state()}

    assert simulate(Calling).rounds[-1]["fit"]["metrics"] == {"count": 3}


def draws(run):
    clients = [record["fit"]["clients"].values() for record in run.rounds]
    return [client["metrics"]["draw"] for cohort in clients for client in cohort]


def in_closure(generator):
    return lambda: generator


def rng(index):
    return np.random.default_rng(index)


# For each place of a generator: what the client holds, and how it draws from that.
PLACES = {
    "default_rng": (rng, lambda held: held.random()),
    "RandomState": (np.random.RandomState, lambda held: held.random()),
    "Random": (random.Random, lambda held: held.random()),
    "object": (lambda i: SimpleNamespace(rng=rng(i)), lambda held: held.rng.random()),
    "slots": (lambda i: Sampler(Sampler(rng(i))), lambda held: held.inner.inner.random()),
    "containers": (
        lambda i: {"a": [(1, deque([rng(i)]))]},
        lambda held: held["a"][0][1][0].random(),
    ),
    "object as key": (
        lambda i: {object(): rng(i)},
        lambda held: next(iter(held.values())).random(),
    ),
    "long list": (lambda i: [rng([i, k]) for k in range(100)], lambda held: held[-1].random()),
    "last of ten steps": (
        lambda i: [*[("scale", 2.0)] * 9, ("noise", rng(i))],
        lambda held: held[-1][1].random(),
    ),
    "long config": (
        lambda i: {f"option {k}": k for k in range(100)} | {"rng": rng(i)},
        lambda held: held["rng"].random(),
    ),
    "closure": (lambda i: in_closure(rng(i)), lambda held: held().random()),
    "method": (lambda i: rng(i).random, lambda held: held()),
    "partial": (lambda i: functools.partial(random.Random(i).random), lambda held: held()),
    "spawn": (rng, lambda held: held.spawn(1)[0].random()),
    "SeedSequence": (np.random.SeedSequence, lambda held: rng(held.spawn(1)[0]).random()),
}


@pytest.mark.parametrize("place", PLACES)
def test_a_clients_own_generator_goes_on_as_it_does_over_grpc(place, caplog):
    make, draw = PLACES[place]
    real = serve(lambda i: Drawer(make(i), draw), deterministic=True)
    run = simulate(lambda i: Drawer(make(i), draw))
    assert len(set(draws(run))) == 9
    assert (draws(run), model_bytes(run)) == (draws(real), model_bytes(real))
    assert "fit changes" not in caplog.text


def test_a_generator_goes_on_if_fit_replaces_it_or_gives_it_a_second_path():
    def draw(held):
        held.alias, held.kept = held.kept, held.kept
        held.replaced = rng(held.replaced.integers(1 << 60))
        return held.kept.random() + held.replaced.random()

    def make_client(index):
        return Drawer(SimpleNamespace(alias=None, kept=rng(index), replaced=rng(9 + index)), draw)

    assert draws(simulate(make_client, workers=2)) == draws(serve(make_client, deterministic=True))


@pytest.mark.parametrize("kind", [rng, np.random.RandomState, random.Random])
def test_a_generator_that_all_clients_share_never_repeats_a_draw(kind):
    def run(seed, workers):
        data = SimpleNamespace(rng=kind(seed))
        drawn = draws(
            simulate(lambda i: Drawer(data, lambda d: d.rng.random()), 8, workers=workers)
        )
        assert data.rng.random() == kind(seed).random()
        return drawn

    first = run(1, None)
    assert run(1, 2) == first
    assert len({*first, *run(2, None)}) == 48


def test_generators_that_are_made_once_give_the_same_run_each_time():
    generators = [rng(index) for index in range(3)]
    runs = [
        draws(simulate(lambda i: Drawer(generators[i], lambda held: held.random()), workers=n))
        for n in (None, None, 2)
    ]
    assert runs[0] == runs[1] == runs[2]
    assert len(set(runs[0])) == 9


def test_a_hook_that_draws_from_a_shared_generator_does_not_change_the_clients_draws():
    def run(workers):
        shared = rng(0)
        return simulate(
            lambda i: Drawer(shared, lambda held: held.random()),
            fit_config=lambda round, client: {"draw": hook_draws.append(shared.random()) or 0},
            initial_model=[np.zeros(1)],
            workers=workers,
        )

    hook_draws = []
    assert draws(run(None)) == draws(run(1))
    assert hook_draws == 2 * rng(0).random(9).tolist()


@pytest.mark.parametrize("function", [random.random, random.gauss, np.random.normal])
def test_a_function_of_a_global_generator_gives_the_same_draws_in_workers(function):
    runs = [simulate(lambda i: Drawer(None, lambda _: function()), workers=n) for n in (None, 2)]
    assert draws(runs[0]) == draws(runs[1])


def test_a_generator_that_some_clients_share_is_refused():
    groups = rng(0), rng(1)
    with pytest.raises(
        ValueError, match=r"clients 0 and 2 share the random generator in self\.held"
    ):
        simulate(lambda i: Drawer(groups[i % 2], lambda held: held.random()))


def test_a_client_may_hold_a_global_generator():
    def make_client(index):
        return Drawer(np.random.random if index else random.random, lambda held: held())

    assert len(set(draws(simulate(make_client)))) == 9


def test_the_search_runs_none_of_the_clients_code_and_skips_most_of_a_data_set():
    class Lazy:
        def __getattr__(self, name):
            raise AssertionError(name)

    class Examples(list):
        taken = 0

        def __iter__(self):
            for example in super().__iter__():
                Examples.taken += 1
                yield example

    held = SimpleNamespace(lazy=Lazy(), examples=Examples([(0, 1)] * 100_000), cycle=[])
    held.cycle.append(held)
    simulate(lambda i: Drawer(held, lambda held: 0.0))
    assert 0 < Examples.taken < 1000


def test_the_states_of_a_large_population_are_not_all_in_memory():
    with script("""
import numpy as np
class Heavy(toy.Adder):
    state = np.zeros(1 << 20, np.uint8)
run = toy.simulate(Heavy, 5000, clients_per_round=20, rounds=40, evaluate_every=0)
print(len({name for record in run.rounds for name in record["selected"]}))
print(*[line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")])
""") as process:
        mebibytes_of_state, kibibytes = map(int, process.communicate(timeout=DEADLINE)[0].split())
    assert kibibytes / 1024 < mebibytes_of_state / 2
