"""Tests arrays on a simulated GPU. test_real_gpu.py tests arrays on a real GPU."""

import ctypes
import json
import os
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import simcupy
import torch

import fedagg

BUILD = Path(os.environ.get("FEDAGG_BUILD", Path(__file__).parents[2] / "build"))
RULES = ["fedavg", "median", "meamed", "krum", "bulyan", "geometric-median"]
HAS_GPU = torch.cuda.is_available()


@pytest.fixture(scope="module")
def simulated_folder(tmp_path_factory):
    module = BUILD / "tests/cuda_sim/libsimulated_module.so"
    if HAS_GPU or not module.exists():
        pytest.skip("the simulator needs the CUDA Toolkit, and a process with no real GPU")
    ctypes.CDLL(str(BUILD / "tests/stand_in_driver/libcuda.so.1"))
    folder = tmp_path_factory.mktemp("modules")
    simcupy.load(shutil.copy(module, folder / "libfedagg_cuda.so"))
    return folder


@pytest.fixture
def simulator(simulated_folder, monkeypatch):
    monkeypatch.setattr(fedagg._native, "__file__", str(simulated_folder / "_native.so"))
    yield simcupy.simulator
    simcupy.simulator.SimulatorRunOutOfMemory(False)
    simcupy.exported.clear()


def settings(rule):
    return {"rule": rule, "byzantine": None if rule == "fedavg" else 1}


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_arrays_on_a_gpu_never_visit_the_host(simulator, rng, rule, dtype):
    rows = rng.normal(size=(7, 50, 200)).astype(dtype)
    updates = [simcupy.asarray(row, gpu=1) for row in rows]
    fedagg.aggregate(updates[:1])  # The first use of a GPU runs its self-check.
    moved = simulator.SimulatorBytesOverTheBus() + simcupy.Array.fetched
    result = fedagg.aggregate(updates, **settings(rule))
    assert (
        simulator.SimulatorBytesOverTheBus() + simcupy.Array.fetched - moved < rows[0].nbytes / 10
    )
    assert (result.gpu, result.dtype) == (1, dtype)
    expected = fedagg.aggregate(rows, **settings(rule))
    np.testing.assert_allclose(
        simcupy.asnumpy(result), expected, atol=4 * np.finfo(dtype).eps + 1e-6
    )


OWN_RULES = {
    "krum": lambda u: u.weighted_mean(
        np.eye(len(u))[np.sort(u.distances())[:, 1 : len(u) - 2].sum(axis=1).argmin()]
    ),
    "trimmed-mean": lambda u: u.trimmed_mean(1),
    "median": lambda u: np.median(u.array(), axis=0),
}


@pytest.mark.parametrize("rule", OWN_RULES)
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_rule_of_ones_own_runs_on_the_gpu(simulator, rng, rule, dtype):
    rows = rng.normal(size=(7, 50, 200)).astype(dtype)
    updates = [simcupy.asarray(row, gpu=1) for row in rows]
    fedagg.aggregate(updates[:1])
    moved = simulator.SimulatorBytesOverTheBus()
    result = fedagg.aggregate(updates, rule=OWN_RULES[rule])
    moved = simulator.SimulatorBytesOverTheBus() - moved
    assert moved > rows.nbytes if rule == "median" else moved < rows[0].nbytes / 10
    assert result.gpu == 1
    expected = fedagg.aggregate(rows, **settings(rule))
    np.testing.assert_allclose(simcupy.asnumpy(result), expected, atol=4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("rule", OWN_RULES)
def test_a_simulation_runs_a_rule_of_ones_own_on_the_gpu(simulator, rule):
    class Noisy:
        def fit(self, model, config):
            return [model[0] + np.random.normal(size=300)], 1, {}

    def simulate(**keywords):
        start = [np.zeros(300, np.float32)]
        return fedagg.simulate(lambda i: Noisy(), 7, rounds=2, initial_model=start, **keywords)

    run = simulate(rule=OWN_RULES[rule], backend="cuda")
    assert [record["backend"] for record in run.rounds] == ["cuda", "cuda"]
    np.testing.assert_allclose(run.model[0], simulate(**settings(rule)).model[0], atol=1e-6)


def test_an_aggregator_whose_optimiser_is_on_a_gpu_can_be_pickled(simulator, rng):
    rows = rng.normal(size=(3, 300)).astype(np.float32)
    original = fedagg.Aggregator(optimizer="fedadam", backend="cuda")
    original.aggregate(rows, reference=rows[0])
    both = original, pickle.loads(pickle.dumps(original))
    first, second = (each.aggregate(-rows, reference=rows[0]).model for each in both)
    assert first.tolist() == second.tolist()


@pytest.fixture
def current_device(simulator):
    driver = ctypes.CDLL(str(BUILD / "tests/stand_in_driver/libcuda.so.1"))
    simulator.SimulatorCurrentDevice.restype = ctypes.POINTER(ctypes.c_int)
    device = simulator.SimulatorCurrentDevice()
    driver.StandInFollowDevice(device)
    yield device.contents
    driver.StandInFollowDevice(None)


def test_the_current_gpu_stays_when_an_optimiser_runs_moves_or_is_freed(current_device):
    aggregator = fedagg.Aggregator(optimizer="fedadam")
    # Large enough that the optimiser's moments are registered with CUDA.
    model = np.zeros(140_000, np.float32)
    current_device.value = 3
    for gpu in (1, 2, None, 1):
        update = model + 1 if gpu is None else simcupy.asarray(model + 1, gpu=gpu)
        aggregator.aggregate([update], reference=model)
        assert current_device.value == 3
    del aggregator
    assert current_device.value == 3


def test_a_model_may_have_integers_and_updates_may_be_anywhere(simulator):
    def model(value, place):
        parts = {"w": np.full(3, value, np.float32), "n": np.array(value), "none": np.empty(0)}
        return {key: place(part) for key, part in parts.items()}

    places = [simcupy.asarray, np.asarray, lambda part: simcupy.asarray(part, gpu=2)]
    result = fedagg.aggregate([model(3 * i, place) for i, place in enumerate(places)])
    assert [simcupy.asnumpy(part).tolist() for part in result.values()] == [[3, 3, 3], 3, []]


def test_a_whole_model_is_read_and_written_without_python(simulator, monkeypatch):
    def model(value):
        return {
            "w": np.full((2, 3), value, np.float32),
            "on": np.array([value > 1, False, True]),
            "steps": np.array(value),
            "none": np.empty((0, 2), np.int32),
            "table": np.arange(5, dtype=np.int16) * value,
            "z": np.array([value * 1j]),
            "b": np.full(3, value, np.float16),
        }

    def on_gpu(parts):
        return {key: simcupy.asarray(part, gpu=1) for key, part in parts.items()}

    monkeypatch.setattr(fedagg._layout, "view", None)
    updates = [on_gpu(model(value)) for value in (1, 9, 2)]
    result = fedagg.aggregate(updates, rule="median", reference=on_gpu(model(0)))
    for key, expected in model(2).items():
        assert result[key].gpu == 1
        np.testing.assert_array_equal(simcupy.asnumpy(result[key]), expected, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
@pytest.mark.parametrize("position", [0, 1])
def test_a_strided_array_on_a_gpu_is_put_in_order(simulator, dtype, position):
    values = np.arange(6, dtype=dtype).reshape(2, 3)
    updates = [[simcupy.asarray([1.0]), simcupy.asarray(values)] for _ in range(2)]
    updates[position][1] = simcupy.transposed(3 * values)
    result = simcupy.asnumpy(fedagg.aggregate(updates)[1])
    np.testing.assert_array_equal(result, 2 * values, strict=True)


def test_a_reference_may_be_on_the_host_while_the_updates_are_not(simulator):
    updates = [simcupy.asarray([3.0, 4.0])]
    result = fedagg.aggregate(updates, pre="clip", options={"max_norm": 1}, reference=np.zeros(2))
    np.testing.assert_allclose(simcupy.asnumpy(result), [0.6, 0.8])


def test_a_mask_and_floats_of_other_widths_may_be_on_the_gpu(simulator):
    rows = [np.array([1, -np.inf], np.float16), np.array([2, -np.inf]), np.float32([6, -np.inf])]
    result = simcupy.asnumpy(fedagg.aggregate([simcupy.asarray(row) for row in rows]))
    np.testing.assert_array_equal(result, np.float16([3, -np.inf]), strict=True)


def test_an_update_that_is_not_finite_is_found_on_the_gpu(simulator):
    updates = [simcupy.asarray([1.0, value]) for value in (1, np.nan, 3, 2)]
    fetched = simcupy.Array.fetched
    with pytest.warns(fedagg.AggregationWarning, match="update 1 is left out.*element 1 is NaN"):
        result = fedagg.aggregate(updates, rule="median")
    assert simcupy.Array.fetched == fetched
    assert simcupy.asnumpy(result).tolist() == [1, 2]


def test_an_optimizer_keeps_its_state_wherever_the_rounds_are(simulator, rng):
    moving, still = (fedagg.Aggregator(optimizer="fedadam") for _ in range(2))
    model = np.zeros(100)
    for on_gpu in (True, True, False, True):
        to_device, to_host = (
            (simcupy.asarray, simcupy.asnumpy) if on_gpu else (np.asarray, np.asarray)
        )
        update = rng.normal(size=100)
        actual = to_host(moving.aggregate([to_device(update)], reference=to_device(model)).model)
        model = still.aggregate([update], reference=model).model
        np.testing.assert_allclose(actual, model, rtol=1e-12)


def test_the_backend_can_be_chosen(simulator, rng):
    rows = rng.normal(size=(3, 10_000))
    expected = np.median(rows, axis=0)
    fedagg.aggregate(rows, backend="cuda")
    for backend, sent in (("cuda", True), ("auto", False)):
        moved = simulator.SimulatorBytesOverTheBus()
        assert (fedagg.aggregate(rows, rule="median", backend=backend) == expected).all()
        assert (simulator.SimulatorBytesOverTheBus() - moved > rows.nbytes) == sent
    moved = simulator.SimulatorBytesOverTheBus()
    result = fedagg.aggregate(list(map(simcupy.asarray, rows)), rule="median", backend="cpu")
    assert (simcupy.asnumpy(result) == expected).all()
    assert simulator.SimulatorBytesOverTheBus() == moved


def test_a_full_gpu_is_a_warning_under_auto_and_an_error_under_cuda(simulator):
    updates = [simcupy.asarray([value], gpu=3) for value in (1.0, 3.0)]
    simulator.SimulatorRunOutOfMemory(True)
    with pytest.warns(fedagg.AggregationWarning, match="copied to the host.*out of memory"):
        assert simcupy.asnumpy(fedagg.aggregate(updates)) == 2
    with pytest.raises(RuntimeError, match="out of memory"):
        fedagg.aggregate(updates, backend="cuda")


def test_no_memory_for_the_result_is_a_full_gpu_too(simulator, monkeypatch):
    def out_of_memory(*_, **__):
        raise MemoryError("no room")

    monkeypatch.setattr(simcupy, "empty_like", out_of_memory)
    with pytest.warns(fedagg.AggregationWarning, match="copied to the host.*no room"):
        assert simcupy.asnumpy(fedagg.aggregate([simcupy.asarray([2.0])])) == 2


def test_a_device_fault_is_not_blamed_on_the_updates(simulator):
    updates = [simcupy.asarray([1.0])]
    simulator.SimulatorFault()
    with pytest.raises(RuntimeError, match="the GPU failed: an illegal memory access"):
        fedagg.aggregate(updates)


def test_a_sparse_tensor_is_not_blamed_on_the_gpu(simulator, monkeypatch):
    monkeypatch.setattr(fedagg._gpu, "device_index", lambda _: 0)
    with pytest.raises(ValueError, match="it is sparse"):
        fedagg.aggregate([torch.eye(2).to_sparse()])


def test_bad_input_on_a_gpu_is_still_a_value_error(simulator):
    with pytest.raises(ValueError, match="weight of zero"):
        fedagg.aggregate([simcupy.asarray([1.0])], weights=[0])
    with pytest.raises(ValueError, match=r"expected float64 \(1,\), got float64 \(2,\)"):
        fedagg.aggregate([simcupy.asarray([1.0]), simcupy.asarray([1.0, 2.0])])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_pytorch_tensors_pass_through_dlpack(simulator, monkeypatch, dtype):
    """The tensors only pretend to be on a GPU, so the back end streams them from the host.

    The Python code is the same as for tensors on a real GPU.
    """
    rows = torch.randn(5, 4, 3).to(dtype).transpose(1, 2).requires_grad_()
    expected = fedagg.aggregate(rows, rule="median")
    monkeypatch.setattr(fedagg._gpu, "device_index", lambda _: 0)
    monkeypatch.setattr(fedagg._gpu, "to_host", None)
    result = fedagg.aggregate(rows, rule="median")
    assert torch.equal(result, expected)
    assert not result.requires_grad


def test_the_benchmarks_pytorch_code_computes_our_rules(monkeypatch, capsys):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "bench/gpu")
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "bench/models")
    import pytorch_peer

    rows = torch.rand(8, 100, generator=torch.Generator().manual_seed(1))
    for rule, forms in pytorch_peer.FORMS.items():
        for form in forms.values():
            torch.testing.assert_close(form(rows, 1), fedagg.aggregate(rows, **settings(rule)))
    monkeypatch.setattr(sys, "argv", ["peer", "cpu", "100", "8:" + ",".join(pytorch_peer.FORMS)])
    pytorch_peer.main()
    assert json.loads(capsys.readouterr().out)["seconds"].keys() == pytorch_peer.FORMS.keys()
