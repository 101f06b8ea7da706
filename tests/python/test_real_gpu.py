"""Checks PyTorch and CuPy arrays on a real GPU against the CPU.

This file must not depend on other test files, because it is copied alone to machines with a GPU.
"""

import ctypes
import functools
import json
import subprocess
import sys
from collections import OrderedDict

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fedagg


def has_gpu():
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int()
    return driver.cuInit(0) == driver.cuDeviceGetCount(ctypes.byref(count)) == 0 < count.value


pytestmark = [
    pytest.mark.skipif(not has_gpu(), reason="there is no NVIDIA GPU"),
    # A fallback from the GPU to the CPU gives this warning, so it fails the test.
    pytest.mark.filterwarnings("error::fedagg.AggregationWarning"),
]

EXACT_RULES = ["fedavg", "median", "trimmed-mean", "meamed", "krum", "multi-krum", "bulyan"]
EXACT_RULES += ["monna", "mda", "smea"]
# These rules weight the updates by their distances, which have only float32 precision.
WEIGHING_RULES = ["geometric-median", "centered-clipping", "caf"]
EPSILON = {"float16": 2**-10, "bfloat16": 2**-7, "float32": 2**-23, "float64": 2**-52}
DELAY_CYCLES = 400_000_000  # About a quarter of a second.


class Torch:
    """Puts arrays on the last GPU. With several GPUs, that is not the current device."""

    def __init__(self):
        self.torch = pytest.importorskip("torch")
        if not self.torch.cuda.is_available():
            pytest.skip("this PyTorch cannot use the GPU")
        self.device = self.torch.device("cuda", self.torch.cuda.device_count() - 1)

    def on_host(self, values, dtype):
        return self.torch.tensor(values).to(getattr(self.torch, dtype))

    def to_gpu(self, array):
        return self.torch.as_tensor(array).to(self.device)

    def to_host(self, array):
        assert type(array) is self.torch.Tensor
        assert array.device == self.device
        return array.cpu()

    def current_device(self):
        return self.torch.cuda.current_device()

    def copy_late(self, target, source):
        """Copies after a delay, on a side stream. Returns a function that checks if it is done."""
        self.torch.cuda.synchronize(self.device)
        stream = self.torch.cuda.Stream(self.device)
        with self.torch.cuda.device(self.device), self.torch.cuda.stream(stream):
            self.torch.cuda._sleep(DELAY_CYCLES)
            target.copy_(source)
        return stream.query


class Cupy:
    def __init__(self):
        self.cupy = pytest.importorskip("cupy")
        self.device = self.cupy.cuda.Device(self.cupy.cuda.runtime.getDeviceCount() - 1)

    def on_host(self, values, dtype):
        if dtype == "bfloat16":
            pytest.skip("CuPy has no bfloat16 of its own")
        return np.array(values, dtype)

    def to_gpu(self, array):
        with self.device:
            return self.cupy.asarray(array)

    def to_host(self, array):
        assert type(array) is self.cupy.ndarray
        assert array.device == self.device
        with self.device:
            return self.cupy.asnumpy(array)

    def current_device(self):
        return self.cupy.cuda.runtime.getDevice()

    def copy_late(self, target, source):
        wait = self.cupy.RawKernel(
            'extern "C" __global__ void spin(long long cycles) {'
            "  for (const long long start = clock64(); clock64() - start < cycles;) {}"
            "}",
            "spin",
        )
        with self.device:
            self.device.synchronize()
            with self.cupy.cuda.Stream(non_blocking=True) as stream:
                wait((1,), (1,), (np.int64(DELAY_CYCLES),))
                target.data.copy_from_device_async(source.data, source.nbytes, stream)
        return lambda: stream.done


@pytest.fixture(params=[Torch, Cupy])
def library(request):
    chosen = request.param()
    before = chosen.current_device()
    yield chosen
    assert chosen.current_device() == before


@pytest.fixture
def pytorch():
    return Torch()


def each(function, model):
    return OrderedDict((key, function(array)) for key, array in model.items())


def resnet_shapes(widths):
    """With the widths 64, 128, 256 and 512, these are roughly the shapes of ResNet-18."""
    convolutions = [(widths[0], 3, 7, 7)]
    for before, width in zip([widths[0], *widths], widths, strict=False):
        convolutions += [(width, before, 3, 3), *[(width, width, 3, 3)] * 3]
        convolutions += [(width, before, 1, 1)] * (width != before)
    shapes = {}
    for layer, shape in enumerate(convolutions):
        shapes[f"conv{layer}.weight"] = shape
        for part in ("weight", "bias", "running_mean", "running_var"):
            shapes[f"bn{layer}.{part}"] = shape[:1]
        shapes[f"bn{layer}.num_batches_tracked"] = ()
    return shapes | {"fc.weight": (1000, widths[-1]), "fc.bias": (1000,)}


@functools.cache
def client_values(client):
    """Each client's values have a different spread, so that no rule meets a near tie."""
    rng = np.random.default_rng(client)
    return {
        key: rng.integers(1000, size=())
        if shape == ()
        else 1 + 1.2**client / 20 * rng.random(shape)
        for key, shape in resnet_shapes([7, 33]).items()
    }


def state_dicts(library, dtype="float32", clients=range(11)):
    """Returns the clients' models in host memory."""

    def convert(values):
        return library.on_host(values, "int64" if values.shape == () else dtype)

    return [each(convert, client_values(client)) for client in clients]


def numbers(array):
    return array if isinstance(array, np.ndarray) else array.double().numpy()


def assert_same_array(library, on_gpu, expected, tolerance=0.0, name=""):
    actual = library.to_host(on_gpu)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), name
    tolerance = 0 if "int" in str(expected.dtype) else tolerance
    assert_allclose(numbers(actual), numbers(expected), tolerance, equal_nan=False, err_msg=name)


def assert_same_model(library, on_gpu, expected, tolerance=0.0):
    assert (type(on_gpu), list(on_gpu)) == (type(expected), list(expected))
    for key in expected:
        assert_same_array(library, on_gpu[key], expected[key], tolerance, key)


def settings(rule):
    chosen = {"rule": rule, "byzantine": None if rule == "fedavg" else 2}
    if rule == "centered-clipping":
        chosen |= {"reference": "zero", "options": {"tau": 100}}
    return chosen | ({"options": {"trusted": 0}} if rule == "monna" else {})


@pytest.mark.parametrize("rule", EXACT_RULES + WEIGHING_RULES)
@pytest.mark.parametrize("dtype", EPSILON)
def test_every_rule_and_dtype_agrees_with_the_cpu(library, dtype, rule):
    updates = state_dicts(library, dtype)
    expected = fedagg.aggregate(updates, backend="cpu", **settings(rule))
    result = fedagg.aggregate([each(library.to_gpu, one) for one in updates], **settings(rule))
    tolerance = 8 * EPSILON["float64" if dtype == "float64" else "float32"] + EPSILON[dtype]
    assert_same_model(library, result, expected, tolerance + 1e-5 * (rule in WEIGHING_RULES))


def test_32_models_of_resnet_18s_size(pytorch):
    torch, device = pytorch.torch, pytorch.device
    generator = torch.Generator(device).manual_seed(1)

    def array(shape, client):
        if shape == ():
            return torch.tensor(client**2, device=device)
        return 1 + 1.1**client * torch.rand(shape, generator=generator, device=device)

    shapes = resnet_shapes([64, 128, 256, 512])
    updates = [each(functools.partial(array, client=i), shapes) for i in range(32)]
    on_host = [each(pytorch.to_host, update) for update in updates]
    for rule in ("fedavg", "median", "multi-krum"):
        expected = fedagg.aggregate(on_host, **settings(rule))
        result = fedagg.aggregate(updates, backend="cuda", **settings(rule))
        assert_same_model(pytorch, result, expected, 1e-6)


@pytest.mark.parametrize("rule", ["fedavg", "median", "krum"])
def test_lists_and_the_rows_of_one_array(library, rule):
    updates = [list(update.values()) for update in state_dicts(library)]
    expected = fedagg.aggregate(updates, **settings(rule))
    result = fedagg.aggregate([list(map(library.to_gpu, one)) for one in updates], **settings(rule))
    assert type(result) is list
    assert_same_model(library, dict(enumerate(result)), dict(enumerate(expected)), 1e-6)

    # With an odd length, most rows are not aligned for vector loads.
    spreads = 1.2 ** np.arange(11)[:, None]
    rows = library.on_host(1 + spreads * np.random.default_rng(1).random((11, 100_001)), "float32")
    result = fedagg.aggregate(library.to_gpu(rows), **settings(rule))
    assert_same_array(library, result, fedagg.aggregate(rows, **settings(rule)), 1e-6)


def test_an_optimizer_and_clipping_over_rounds(library):
    method = {"rule": "multi-krum", "byzantine": 2, "pre": "arc", "optimizer": "fedavgm"}
    on_gpu, on_cpu = fedagg.Aggregator(**method), fedagg.Aggregator(backend="cpu", **method)
    [expected] = state_dicts(library, clients=[0])
    model = each(library.to_gpu, expected)
    for start in (1, 2, 3):
        updates = state_dicts(library, clients=range(start, start + 8))
        outcome = on_gpu.aggregate([each(library.to_gpu, one) for one in updates], reference=model)
        expected_outcome = on_cpu.aggregate(updates, reference=expected)
        model, expected = outcome.model, expected_outcome.model
        assert sorted(outcome.kept) == sorted(expected_outcome.kept)
        assert_same_model(library, model, expected, 1e-5)


@pytest.mark.parametrize("rule", ["fedavg", "median", "krum"])
def test_updates_that_are_not_finite_are_left_out(library, rule):
    updates = state_dicts(library)
    updates[0]["fc.weight"][-1, -1] = np.nan
    updates[4]["bn3.running_var"][2] = np.inf
    expected = fedagg.aggregate(updates[1:4] + updates[5:], **settings(rule))
    aggregator = fedagg.Aggregator(backend="cuda", **settings(rule))
    with pytest.warns(fedagg.AggregationWarning, match="update [04] is left out"):
        outcome = aggregator.aggregate([each(library.to_gpu, one) for one in updates])
    assert list(outcome.rejected) == [0, 4]
    assert "fc.weight" in outcome.rejected[0]
    assert "bn3.running_var" in outcome.rejected[4]
    assert_same_model(library, outcome.model, expected, 1e-6)


def test_integers_bools_empty_arrays_and_updates_from_the_host(library):
    def model(value):
        return OrderedDict(
            w=library.on_host([value, 2], "float32"),
            on=library.on_host([value > 1, False, True], "bool"),
            none=library.on_host(np.empty((0, 3)), "float32"),
            small=library.on_host([value] * 3, "int8"),
            large=library.on_host(np.arange(1_000_001) * value, "int64"),
        )

    updates = [each(library.to_gpu, model(1)), model(9), each(library.to_gpu, model(2))]
    assert_same_model(library, fedagg.aggregate(updates, rule="median"), model(2))


def test_floats_of_other_widths_and_transposed_arrays(library):
    values = np.arange(6.0).reshape(2, 3)
    updates = [
        library.to_gpu(library.on_host(np.ascontiguousarray(values.T), "float32")).T,
        library.to_gpu(library.on_host(2 * values, "float16")),
        library.to_gpu(library.on_host(6 * values, "float64")),
    ]
    assert_same_array(library, fedagg.aggregate(updates), library.on_host(3 * values, "float32"))


def test_channels_last_negated_views_and_parameters(pytorch):
    torch = pytorch.torch
    on_host = state_dicts(pytorch, clients=range(3))
    updates = [each(pytorch.to_gpu, update) for update in on_host]
    for key, array in list(updates[0].items()):
        if array.ndim == 4:
            updates[0][key] = array.contiguous(memory_format=torch.channels_last)
        if array.ndim > 0:
            updates[2][key] = torch.nn.Parameter(updates[2][key])
        updates[1][key] = torch._neg_view(-updates[1][key])
    for order in ([0, 1, 2], [1, 2, 0], [2, 0, 1]):
        result = fedagg.aggregate([updates[i] for i in order])
        assert not any(array.requires_grad for array in result.values())
        assert_same_model(pytorch, result, fedagg.aggregate(on_host), 1e-6)


def test_float8_and_complex_numbers(pytorch):
    def model(value):
        return OrderedDict(
            w=pytorch.on_host([value], "float32"),
            q=pytorch.on_host([0.5, 3], "float8_e4m3fn"),
            z=pytorch.on_host([value * 1j], "complex64"),
        )

    result = each(
        pytorch.to_host, fedagg.aggregate([each(pytorch.to_gpu, model(v)) for v in (1, 3)])
    )
    for key, expected in model(2).items():
        assert (result[key].dtype, result[key].tolist()) == (expected.dtype, expected.tolist())


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_an_update_that_a_side_stream_is_still_writing(library, dtype):
    first, late, source = (
        library.to_gpu(library.on_host([value] * 999, dtype)) for value in (2, 0, 6)
    )
    weight = library.to_gpu(library.on_host([1], "float32"))
    updates = [[weight, first], [weight, late]]
    fedagg.aggregate(updates)  # A first call allocates, which could wait for the stream by chance.
    is_done = library.copy_late(late, source)
    assert not is_done()
    assert_array_equal(library.to_host(fedagg.aggregate(updates)[1]), [4] * 999)


PROBE_THEN_FORK = """
import ctypes, json, os, fedagg

properties = fedagg.hardware_properties()
if os.fork() != 0:
    raise SystemExit(os.waitstatus_to_exitcode(os.wait()[1]))
driver = ctypes.CDLL("libcuda.so.1")
device, context, memory = ctypes.c_int(), ctypes.c_void_p(), ctypes.c_uint64()
name = ctypes.create_string_buffer(256)
errors = [
    driver.cuInit(0),
    driver.cuDeviceGet(ctypes.byref(device), properties.get("gpu_index", 0)),
    driver.cuDeviceGetName(name, len(name), device),
    driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), device),
    driver.cuCtxSetCurrent(context),
    driver.cuMemAlloc_v2(ctypes.byref(memory), ctypes.c_size_t(1024)),
]
print(json.dumps([properties, name.value.decode(), errors]))
"""


def test_the_probe_names_the_gpu_and_leaves_cuda_usable_after_a_fork():
    output = subprocess.check_output([sys.executable, "-c", PROBE_THEN_FORK], timeout=60)
    properties, name, errors = json.loads(output)
    assert not any(errors), errors
    assert properties["gpu_name"] == name
    assert 0 < properties["vram_free_bytes"] <= properties["vram_total_bytes"]
