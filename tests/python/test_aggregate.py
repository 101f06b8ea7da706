import importlib.metadata
import json
import os
import subprocess
import sys
import threading
import time
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import fedagg

ROWS = np.array([[1, 10], [2, 30], [6, 20]], np.float32)


def network():
    return torch.nn.Sequential(torch.nn.Conv2d(1, 2, 3), torch.nn.BatchNorm2d(2))


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_the_result_is_of_the_updates_kind(convert):
    rows, median = convert(ROWS), convert(np.array([2, 20], np.float32))

    def same(actual):
        return (
            type(actual) is type(median)
            and actual.dtype == median.dtype
            and (actual == median).all()
        )

    assert same(fedagg.aggregate(rows, rule="median"))
    assert same(fedagg.aggregate((row for row in rows), rule="median"))
    for kind in (list, tuple):
        result = fedagg.aggregate([kind([row, row]) for row in rows], rule="median")
        assert type(result) is kind
        assert list(map(same, result)) == [True, True]
    for kind in (dict, OrderedDict):
        result = fedagg.aggregate([kind(b=row, a=row) for row in rows], rule="median")
        assert (type(result), list(result)) == (kind, ["b", "a"])
        assert same(result["a"])


def test_dicts_match_by_key_and_odd_tensors_keep_their_shape():
    first = {"w": ROWS[0], "count": np.int64(10), "none": np.zeros((0, 3)), "on": np.array([True])}
    second = dict(reversed({**first, "w": ROWS[1], "count": np.array(20)}.items()))
    result = fedagg.aggregate([first, second], weights=np.array([1, 1]))
    expected = {**first, "w": np.array([1.5, 20], np.float32), "count": np.array(15)}
    for key, array in expected.items():
        assert_array_equal(result[key], array, strict=True)


def test_a_state_dict_loads_back_strictly():
    models = [network() for _ in range(3)]
    for steps, model in enumerate(models):
        for _ in range(steps):
            model(torch.randn(4, 1, 5, 5))
    models[0].to(memory_format=torch.channels_last)
    merged = network()
    merged.load_state_dict(fedagg.aggregate([model.state_dict() for model in models]))
    assert merged[1].num_batches_tracked == 1
    mean = torch.stack([model[0].weight for model in models]).mean(0)
    torch.testing.assert_close(merged[0].weight, mean)
    torch.testing.assert_close(fedagg.aggregate([list(m.parameters()) for m in models])[0], mean)


def test_a_state_dict_keeps_its_module_versions():
    state = network().state_dict()
    assert fedagg.aggregate([state, state])._metadata == state._metadata


def test_a_model_that_defeats_the_method_gets_a_warning():
    aggregator, rows = (
        fedagg.Aggregator(rule="krum", byzantine=1),
        np.array([[0], [1], [2], [6], [9]]),
    )
    with pytest.warns(fedagg.AggregationWarning, match="only the median"):
        aggregator.aggregate(rows)
    aggregator.aggregate(rows)  # The warning is not repeated.


def test_bfloat16_from_pytorch_and_from_ml_dtypes():
    result = fedagg.aggregate(torch.ones(1000, 3, dtype=torch.bfloat16, requires_grad=True))
    assert (result.dtype, result.tolist()) == (torch.bfloat16, [1, 1, 1])
    result = fedagg.aggregate(ROWS.astype(ml_dtypes.bfloat16), rule="median")
    assert (result.dtype, result.tolist()) == (ml_dtypes.bfloat16, [2, 20])


def test_memory_layout_does_not_matter_and_inputs_are_left_alone(rng):
    rows = rng.normal(size=(7, 5, 3))
    rows.flags.writeable = False
    unaligned = np.frombuffer(b"?" + rows.tobytes(), offset=1).reshape(rows.shape)
    settings = {"rule": "multi-krum", "byzantine": 2, "pre": ["clip", "nnm"], "reference": "zero"}
    expected = fedagg.aggregate(rows, **settings)
    for other in (
        np.asfortranarray(rows),
        rows.astype(">f8"),
        rows.repeat(2, 2)[..., ::2],
        unaligned,
    ):
        assert_array_equal(fedagg.aggregate(other, **settings), expected, strict=True)
    assert not np.shares_memory(fedagg.aggregate(rows, rule="krum", byzantine=1), rows)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("rule", ["fedavg", "median", "geometric-median"])
def test_an_update_that_is_not_finite_is_left_out_with_a_warning(rule, bad):
    updates = [
        {"w": np.array([value]), "bn.running_var": np.ones(1)} for value in (1.0, 3.0, 9.0, 4.0)
    ]
    updates[2]["bn.running_var"][0] = bad
    expected = fedagg.aggregate([*updates[:2], updates[3]], rule=rule)
    with pytest.warns(
        fedagg.AggregationWarning, match=r"update 2 is left out.*running_var"
    ) as seen:
        assert fedagg.aggregate(updates, rule=rule) == expected
    assert [warning.filename for warning in seen] == [__file__]


@pytest.mark.parametrize(
    ("updates", "settings", "cause"),
    [
        ([], {}, "no updates"),
        (3, {}, "got int"),
        (np.array(3.0), {}, "no dimensions"),
        ({"w": ROWS}, {}, "an entry per client, got dict"),
        ([[1.0], [2.0]], {}, "update 0: tensor 0: expected an array, got float"),
        ([{}, {}], {}, "no tensors"),
        ([ROWS, ROWS.T], {}, r"update 1.*expected float32 \(3, 2\), got float32 \(2, 3\)"),
        ([ROWS, ROWS.astype(int)], {}, "got int64"),
        ([[ROWS, ROWS], [ROWS]], {}, "tensor 1: expected .*, got nothing"),
        ([{"a": ROWS}, {"a": ROWS, "b": ROWS}], {}, "tensor 'b': expected nothing"),
        ([{"a": ROWS}, [ROWS]], {}, "expected a dict, got a list"),
        (ROWS.astype(np.longdouble), {}, "float128 is not supported"),
        (ROWS.astype(object), {}, "object is not supported"),
        (np.ma.masked_greater(ROWS, 25), {}, "masked"),
        ([torch.eye(2).to_sparse()], {}, "no plain values"),
        ([torch.empty(2, device="meta")], {}, "no plain values"),
        (ROWS * np.nan, {}, "needs 1 update, got 0, after leaving out 3.*NaN"),
        (ROWS, {"rule": "mean"}, "unknown rule"),
        (ROWS, {"rule": None}, "rule must be a name"),
        (ROWS, {"rule": "krum"}, "krum needs byzantine=F"),
        (ROWS, {"rule": "krum", "byzantine": 1}, "needs 5 updates, got 3"),
        (ROWS, {"rule": "median", "byzantine": -1}, "whole number"),
        (ROWS, {"rule": "median", "byzantine": 0.5}, "whole number"),
        (ROWS, {"rule": "median", "byzantine": 2**62}, "over the limit"),
        (np.zeros((40, 1)), {"rule": "smea", "byzantine": 9}, "limit of 20 updates"),
        (ROWS, {"rule": "monna", "byzantine": 1, "options": {"trusted": 3}}, "came from '3'"),
        (ROWS, {"options": {"tau": 1}}, "no option 'tau'"),
        (ROWS, {"options": {"max_weight": None}}, "must be a number"),
        (ROWS, {"weights": [1, 2]}, "2 weights for 3 updates"),
        (ROWS, {"weights": [1, -2, 3]}, "update 1 has the weight -2"),
        (ROWS, {"weights": [1, np.nan, 3]}, "must be finite"),
        (ROWS, {"weights": [0, 0, 0]}, "weight of zero"),
        (ROWS, {"weights": {0: 1, 1: 1, 2: 1}}, "not a dict"),
        (ROWS, {"weights": "123"}, "list of numbers"),
        (ROWS, {"reference": ROWS}, "the reference differs"),
        (ROWS, {"reference": ROWS[0] * np.nan}, "the reference: .*NaN"),
        (ROWS, {"reference": "none"}, 'a model or "zero"'),
        (ROWS, {"buffers": ["bn.*"]}, "matches none"),
        (ROWS, {"backend": "tpu"}, "not auto, cpu or cuda"),
    ],
)
def test_bad_input_raises_value_error_with_the_cause(updates, settings, cause):
    with pytest.raises(ValueError, match=cause):
        fedagg.aggregate(updates, **settings)


def test_clipping_measures_from_the_reference():
    rows = np.array([[103.0, 104.0]])
    settings = {"pre": "clip", "options": {"max_norm": np.float32(1)}}
    assert_allclose(fedagg.aggregate(rows, reference=np.full(2, 100.0), **settings), [100.6, 100.8])
    assert_allclose(np.linalg.norm(fedagg.aggregate(rows, reference="zero", **settings)), 1)


def test_an_aggregator_reports_who_was_kept():
    rows = np.array([[np.nan], [0], [1], [2], [6], [9]])
    with pytest.warns(fedagg.AggregationWarning, match="update a is left out"):
        outcome = fedagg.Aggregator(rule="krum", byzantine=1).aggregate(rows, names=list("abcdef"))
    assert (outcome.model, outcome.kept, list(outcome.rejected)) == ([1], [2], [0])
    assert_array_equal(outcome.scores, [np.nan, 5, 2, 5, 25, 58])

    median = fedagg.Aggregator(rule="median")
    assert median.aggregate(rows[1:]).scores is None
    assert median.aggregate(rows[1:], scores=True).scores == [4, 1, 0, 16, 49]


def test_an_optimizer_needs_the_same_model_each_round():
    aggregator = fedagg.Aggregator(optimizer="fedavgm", optimizer_options={"momentum": 0.5})
    with pytest.raises(ValueError, match="needs the reference"):
        aggregator.aggregate(np.ones((1, 2)))
    assert_array_equal(aggregator.aggregate(np.ones((1, 2)), reference=np.zeros(2)).model, [1, 1])
    with pytest.raises(ValueError, match="not those of earlier rounds"):
        aggregator.aggregate(np.ones((1, 3)), reference=np.zeros(3))
    assert_array_equal(
        aggregator.aggregate(np.ones((1, 2)), reference=np.ones(2)).model, [1.5, 1.5]
    )


def test_an_optimizers_state_follows_the_keys():
    aggregator = fedagg.Aggregator(optimizer="fedavgm", optimizer_options={"momentum": 0.5})
    model = {"a": np.zeros(1), "b": np.zeros(1)}
    model = aggregator.aggregate([{"a": np.ones(1), "b": np.zeros(1)}], reference=model).model
    model = aggregator.aggregate([dict(reversed(model.items()))], reference=model).model
    assert list(model.items()) == [("b", 0), ("a", 1.5)]


def test_other_threads_run_meanwhile(rng):
    """Thread switching is off, so this thread sees a call in progress only if it frees the GIL."""
    rows = rng.random((64, 200_000), np.float32)
    aggregator = fedagg.Aggregator(rule="median")._native
    inside, seen = [False], threading.Event()

    def work():
        layout = fedagg._layout.Layout(rows[0], (), None)
        updates, (out, _) = list(map(layout.read, rows)), layout.allocate()
        names, weights = list(map(str, range(64))), [1.0] * 64
        for _ in range(200):
            if seen.is_set():
                break
            inside[0] = True
            aggregator.run(["0"], updates, names, weights, None, False, out, False, None, None)
            inside[0] = False

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        with ThreadPoolExecutor() as pool:
            task = pool.submit(work)
            while not task.done():
                if inside[0]:
                    seen.set()
                time.sleep(0.001)
            task.result()
    finally:
        sys.setswitchinterval(interval)
    assert seen.is_set()


def test_threads_may_share_an_aggregator(rng):
    aggregator = fedagg.Aggregator(rule="bulyan", byzantine=1)
    inputs = rng.normal(size=(16, 8, 50_000))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda rows: aggregator.aggregate(rows).model, inputs))
    assert_array_equal(results, [aggregator.aggregate(rows).model for rows in inputs])


def run_python(program):
    return subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True, timeout=120
    ).stdout


def test_updates_are_neither_copied_nor_stacked():
    growth = run_python("""
import re, fedagg, torch
def peak(): return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
updates = [{"w": torch.rand(2_000_000), "b": torch.rand(1_000_000).bfloat16()} for _ in range(32)]
before = peak()
for rule in ("fedavg", "median", "bulyan", "geometric-median"):
    fedagg.aggregate(updates, rule=rule, byzantine=7, pre=["arc", "nnm"], reference="zero")
print(peak() - before)
""")
    assert int(growth) < 40 << 10  # KiB. The updates take 320 MB, and the result 10.


def test_it_needs_only_numpy_and_works_after_a_fork():
    output = run_python("""
import os, sys, fedagg, numpy as np
rows = np.ones((8, 1_000_000))
fedagg.aggregate(rows)
if os.fork() == 0:
    print(fedagg.aggregate(rows).sum(), sorted({"torch", "flwr"} & set(sys.modules)))
else:
    print(os.wait()[1])
""")
    assert output.split("\n")[:2] == ["1000000.0 []", "0"]


def test_the_probe_leaves_cuda_to_a_forked_worker():
    driver = Path(os.environ["FEDAGG_BUILD"]) / "tests/stand_in_driver/libcuda.so.1"
    output = run_python(f"""
import ctypes, os, fedagg
driver = ctypes.CDLL("{driver}")
os.environ["CUDA_VISIBLE_DEVICES"] = "0,1"
probed = fedagg.hardware_properties()["gpu_count"]
os.environ["CUDA_VISIBLE_DEVICES"] = "1"
if os.fork() == 0:
    count = ctypes.c_int()
    print(probed, driver.cuInit(0), driver.cuDeviceGetCount(ctypes.byref(count)), count.value)
else:
    os.wait()
""")
    assert output.split() == ["2", "0", "0", "1"]


def test_the_package_agrees_with_the_program():
    program = Path(os.environ["FEDAGG_BUILD"]) / "bin" / "fedagg"
    version = subprocess.check_output([program, "--version"], text=True).split()[1]
    assert fedagg.__version__ == importlib.metadata.version("fedagg") == version
    probed = json.loads(subprocess.check_output([program, "probe", "--json"]))
    ours = fedagg.hardware_properties()
    assert {key: type(value) for key, value in ours.items()} == {
        key: type(value) for key, value in probed.items()
    }
    assert ours["cpu_cores"] == probed["cpu_cores"]
    assert (Path(fedagg.__file__).parent / "py.typed").exists()


def test_clipping_needs_a_reference_or_the_word_zero():
    updates = [np.array([10.0]), np.array([11.0])]
    with pytest.raises(ValueError, match="needs a reference"):
        fedagg.aggregate(updates, pre="clip")
    assert fedagg.aggregate(updates, pre="clip", reference=updates[0]) == 10.5
    assert fedagg.aggregate(updates, pre="clip", reference="zero") == 2


def test_floats_are_converted_to_the_references_or_else_the_first_updates():
    updates = [torch.tensor([1.0]).double(), torch.tensor([2.0]).bfloat16(), torch.tensor([6.0])]
    result = fedagg.aggregate(updates)
    assert (result.dtype, result.item()) == (torch.float64, 3)
    result = fedagg.aggregate(updates, reference=torch.zeros(1).half())
    assert (result.dtype, result.item()) == (torch.float16, 3)


@pytest.mark.parametrize("rule", ["fedavg", "median", "geometric-median"])
def test_masks_complex_numbers_and_float8_are_taken(rule):
    def model(value):
        return {
            "w": torch.tensor([value, -np.inf]),
            "z": torch.tensor([value * 1j]),
            "q": torch.tensor([0.5, 3]).to(torch.float8_e4m3fn),
        }

    result = fedagg.aggregate([model(1.0), model(2.0), model(3.0)], rule=rule)
    assert [tensor.dtype for tensor in result.values()] == [t.dtype for t in model(1.0).values()]
    assert result["w"].tolist() == pytest.approx([2, -np.inf])
    assert result["z"].tolist() == pytest.approx([2j])
    assert result["q"].float().tolist() == [0.5, 3]
