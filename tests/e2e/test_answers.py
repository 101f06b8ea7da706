"""Ordinary Flower programs whose answers do not exactly match the model's form."""

import re
import shutil

import numpy as np
import pytest
from flwr.client import NumPyClient
from harness import ROOT, Constant, exit_codes, floats
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import save_file


class Starter(Constant):
    def __init__(self, name, start, tensors, examples=1):
        super().__init__(name, tensors, examples)
        self.start = start

    def get_parameters(self, config):
        return self.start


class Stepper(Starter):
    """Adds its tensors to the model, with NumPy's own rules for the dtype of the sum."""

    def fit(self, parameters, config):
        return [p + step for p, step in zip(parameters, self.tensors, strict=True)], 1, {}


def test_wider_floats_are_converted_and_the_log_says_so_once(federation, backend):
    clients = [
        Stepper(name, [floats(0, 0)], [np.array([x, 0.1])]) for name, x in [("a", 1), ("b", 3)]
    ]
    server = federation.run(clients, "--rounds=3", *backend.flags, **backend.options)
    assert server.model()[0].dtype == np.float32
    assert_allclose(server.model()[0], [6, 0.3], rtol=1e-6)
    logged = re.findall(r"(\w) has float64 tensors, which are converted", server.log())
    assert sorted(logged) == ["a", "b"]


@pytest.mark.parametrize(
    "flags", [[], ["--rule=krum", "--byzantine=0"], ["--pre=clip"], ["--optimizer=fedavgm"]]
)
def test_a_mask_of_infinities_is_carried_and_the_rest_is_trained(federation, backend, flags):
    start = [floats(0, -np.inf, 0), np.array([np.inf], np.float16)]
    clients = [Stepper(name, start, [floats(0.5, 0, 0), np.float16(0)]) for name in "abc"]
    server = federation.run(clients, "--rounds=2", *flags, *backend.flags, **backend.options)
    assert_allclose(server.model()[0], [1.45 if "fedavgm" in str(flags) else 1, -np.inf, 0])
    assert_array_equal(server.model()[1], [np.inf])


def test_an_infinity_that_every_client_replaces_becomes_their_mean(federation, backend):
    clients = [Starter(n, [floats(np.inf)], [floats(x)], x) for n, x in [("a", 1), ("b", 3)]]
    server = federation.run(clients, *backend.flags, **backend.options)
    assert_array_equal(server.model(), [[2.5]])


class SendsInfinityInRoundTwo(Starter):
    def fit(self, parameters, config):
        return [floats(2 if np.isinf(parameters[0][0]) else np.inf)], 1, {}


def test_an_infinity_that_was_replaced_is_refused_in_the_next_round(federation, backend):
    clients = [Starter(name, [floats(np.inf)], [floats(2)]) for name in "ab"]
    clients.append(SendsInfinityInRoundTwo("c", [floats(np.inf)], None))
    server = federation.run(clients, "--rounds=2", *backend.flags, **backend.options)
    assert [record["accepted"] for record in server.rounds()] == [["a", "b", "c"], ["a", "b"]]
    assert_array_equal(server.model(), [[2]])


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_complex_weights_are_pairs_of_floats_and_resume(federation, backend, dtype):
    steps = [np.array([x - 2j * x], ">c16") for x in (1, 2, 9)]
    clients = [Stepper(n, [np.zeros(1, dtype)], [x]) for n, x in zip("abc", steps, strict=True)]
    flags = ["--rule=median", *backend.flags]
    first = federation.run(clients, *flags, **backend.options)
    server = federation.run(clients, "--rounds=2", *flags, out=first.path, **backend.options)
    assert_array_equal(server.model()[0].view(dtype).ravel(), [4 - 8j])


class Unchanging(Constant):
    def get_parameters(self, config):
        return self.tensors

    def fit(self, parameters, config):
        assert parameters[1].dtype == "V1"
        return parameters, 1, {}


def test_a_float_of_8_bits_that_numpy_cannot_name_is_saved_under_no_floats_name(federation):
    scales = np.array([127, 128, 255], np.uint8)
    clients = [Unchanging(name, [floats(1), scales.view("V1")]) for name in "ab"]
    first = federation.run(clients)
    server = federation.run(clients, "--rounds=2", out=first.path)
    assert [record["accepted"] for record in server.rounds()] == [["a", "b"]] * 2
    assert_array_equal(server.model()[1], scales, strict=True)


class WithoutParameters(NumPyClient):
    """A client that uses its own model until the server sends a model."""

    def __init__(self, name, own):
        self.name, self.own = name, own

    def get_properties(self, config):
        return {"name": self.name}

    def fit(self, parameters, config):
        return [p + np.float32(0.5) for p in parameters] or [self.own], 1, {}


class WithAnEmptyList(WithoutParameters):
    def get_parameters(self, config):
        return []


@pytest.mark.parametrize(
    ("flags", "first", "second"),
    [
        ([], 3, 3.5),
        (["--rule=median"], 2, 2.5),
        (["--pre=clip"], 7 / 3, 7 / 3 + 0.5),
        (["--optimizer=fedadam"], 3, 3 + 0.1 * 0.05 / (np.sqrt(0.99e-6 + 0.0025) + 1e-3)),
    ],
)
def test_without_initial_parameters_most_updates_settle_the_layout(
    federation, backend, flags, first, second
):
    clients = [
        WithoutParameters("a", floats(7, 7)),
        WithAnEmptyList("b", floats(1)),
        WithoutParameters("c", np.array([2.0])),
        WithAnEmptyList("d", floats(6)),
    ]
    server = federation.run(clients, *flags, *backend.flags, **backend.options)
    assert server.rounds()[0]["accepted"] == ["b", "c", "d"]
    assert server.model()[0].dtype == np.float32
    assert_allclose(server.model(), [[first]], rtol=1e-6)
    again = federation.run(
        clients, "--rounds=2", *flags, *backend.flags, out=server.path, **backend.options
    )
    assert_allclose(again.model(), [[second]], rtol=1e-6)


class NeedsAModel(WithoutParameters):
    def fit(self, parameters, config):
        return [parameters[0] + 1], 1, {}


def test_clients_that_need_a_model_end_the_run_with_the_way_out(federation, start_from_zeros):
    server = federation.serve()
    exit_codes([federation.flower(server, NeedsAModel(name, None)) for name in "ab"])
    assert server.wait() == 1
    assert "--initial-model starts from a file" in server.log()
    again = federation.run(
        [NeedsAModel(name, None) for name in "ab"], *start_from_zeros(), out=server.path
    )
    assert_array_equal(again.model(), [[1]])
    assert len(again.rounds()) == 1


def test_integer_placeholders_become_the_floats_that_most_clients_return(federation, backend):
    steps = {"a": 0.25, "b": 0.75, "c": 5}
    clients = [Stepper(name, [np.array([1])], [step]) for name, step in steps.items()]
    server = federation.run(clients, "--rounds=2", *backend.flags, **backend.options)
    assert [record["accepted"] for record in server.rounds()] == [["a", "b"], ["a", "b", "c"]]
    assert_array_equal(server.model()[0], np.array([3.5]), strict=True)


def test_one_client_cannot_turn_integers_into_floats(federation):
    steps = {"a": 0.25, "b": 2, "c": 4}
    server = federation.run(
        [Stepper(name, [np.array([1])], [step]) for name, step in steps.items()]
    )
    assert "expected int64 (1,), got float64" in server.rounds()[0]["rejected"][0]["reason"]
    assert_array_equal(server.model()[0], np.array([4]), strict=True)


def test_a_counter_that_noise_turns_into_a_float_stays_a_statistic(federation):
    start = [floats(0), np.array(0)]
    clients = [Stepper(name, start, [np.array([0.5]), 40.0]) for name in "ab"]
    weight, counter = federation.run(clients, "--pre=clip").model()
    assert (weight.dtype, weight[0], counter) == (np.float32, 0.5, 40)


class Configured(Constant):
    def fit(self, parameters, config):
        return self.tensors, 1, {"round": config["current_round"]}

    def evaluate(self, parameters, config):
        return float(config["val_steps"]), 1, {"round": config["current_round"]}


def test_evaluations_have_a_configuration_and_the_round_has_more_names(federation):
    flags = ["--evaluate-config=val_steps=5", "--round-key=current_round", "--rounds=2"]
    clients = [Configured(name, [floats(1)]) for name in "abc"]
    last = federation.run(clients, *flags, "--clients-per-round=1", "--evaluate-on=all").rounds()[1]
    assert (last["loss"], last["metrics"], last["fit"]["metrics"]) == (
        5,
        {"round": 2},
        {"round": 2},
    )
    assert (len(last["accepted"]), list(last["evaluate"]["clients"])) == (1, ["a", "b", "c"])


class OnlyEvaluates(NumPyClient):
    def evaluate(self, parameters, config):
        return float(parameters[0][0]), 1, {}


@pytest.mark.parametrize("flags", [[], ["--clients-per-round=2", "--max-failed-rounds=1"]])
def test_sites_that_only_evaluate_are_outside_the_quorum(federation, flags):
    trainers = [Stepper(name, [floats(0)], [floats(1)]) for name in "ab"]
    server = federation.run([*trainers, OnlyEvaluates(), OnlyEvaluates()], "--rounds=12", *flags)
    last = server.rounds()[-1]
    assert (last["selected"], last["loss"]) == (["a", "b"], 12)


def test_a_client_without_names_cannot_use_a_file_without_an_order(federation, tmp_path):
    save_file({"w": floats(1), "b": floats(2)}, tmp_path / "start.safetensors")
    clients = [Constant(name, [floats(1), floats(2)]) for name in "ab"]
    server = federation.run(clients, f"--initial-model={tmp_path}/start.safetensors", status=1)
    assert "model.state_dict()" in server.log().splitlines()[-1]


def test_an_order_that_is_only_the_alphabets_is_not_believed(federation, tmp_path):
    tensors = {"h.10.w": floats(1), "h.2.w": floats(2)}
    save_file(tensors, tmp_path / "start.safetensors", {"fedagg.order": '["h.10.w", "h.2.w"]'})
    clients = [Constant(name, [floats(1), floats(2)]) for name in "ab"]
    server = federation.run(clients, f"--initial-model={tmp_path}/start.safetensors", status=1)
    assert "records no order" in server.log()


def test_one_huge_update_does_not_make_a_run_impossible_to_resume(federation, backend):
    def run(value, rounds, **options):
        client = Constant("a", [np.array([value], np.float16)])
        flags = ["--optimizer=fedavgm", "--max-failed-rounds=1", f"--rounds={rounds}"]
        return federation.run([client], *flags, *backend.flags, **backend.options, **options)

    resumed = run(60_000, 2, out=run(65_504, 1).path)
    assert [record["status"] for record in resumed.rounds()] == ["ok", "failed", "ok"]
    assert_array_equal(resumed.model(), [[60_000]])


def batch_norm(scale, shift, mean, variance, count):
    vectors = [np.array([x, x], np.float32) for x in (scale, shift, mean, variance)]
    return [np.eye(2, dtype=np.float32) * scale, *vectors, np.array(count), floats(shift)]


def batch_norm_clients():
    start, trained = batch_norm(1, 0, 0, 1, 0), batch_norm(1.5, -0.5, 30, 0.01, 9)
    return [Starter(name, start, trained) for name in "abc"]


@pytest.mark.parametrize(
    "flags", [["--optimizer=fedadam"], ["--pre=clip", "--rule-option=max_norm=0.1"]]
)
def test_unnamed_statistics_are_recognised_and_stay_so_when_the_run_resumes(
    federation, backend, flags
):
    def run(*more, **options):
        clients = batch_norm_clients()
        return federation.run(clients, *flags, *more, *backend.flags, **backend.options, **options)

    first = run()
    assert "2 buffers, which hold statistics: tensors 3,4" in first.log()
    resumed, explicit = run("--rounds=3", out=first.path), run("--rounds=3", "--buffers=3,4")
    assert_array_equal(resumed.model()[4], floats(0.01, 0.01))
    for ours, theirs in zip(resumed.model(), explicit.model(), strict=True):
        assert_array_equal(ours, theirs)


def test_a_run_of_release_0_1_0_keeps_the_moments_of_its_weights(federation, tmp_path):
    """Release 0.1.0 treated the fixture's unnamed statistics as weights."""
    shutil.copytree(ROOT / "tests/fixtures/release-0.1.0-batch-norm", tmp_path / "old")
    flags = ["--optimizer=fedadam", "--rounds=3"]
    resumed = federation.run(batch_norm_clients(), *flags, out=tmp_path / "old")
    assert "after round 1" in resumed.log()
    afresh = federation.run(batch_norm_clients(), *flags)
    for ours, theirs in zip(resumed.model(), afresh.model(), strict=True):
        assert_array_equal(ours, theirs)


def test_a_pattern_in_doubt_stops_before_round_one_and_only_if_it_matters(federation):
    model = [np.eye(2, dtype=np.float32), floats(0, 0), floats(1, 1)]
    clients = [Starter(name, model, model) for name in "abc"]
    stopped = federation.run(clients, "--optimizer=fedadam", status=1)
    assert "give --buffers 1,2 and if they are weights, give --buffers none" in stopped.log()
    assert not (stopped.path / "rounds.jsonl").exists()
    federation.run(clients, "--optimizer=fedadam", "--buffers=1,2", out=stopped.path)
    federation.run(clients, "--rule=median")
