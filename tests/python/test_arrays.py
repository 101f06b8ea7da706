"""Tests which arrays the extension reads in place, and that the others give correct values too."""

import weakref
from collections import defaultdict
from types import MappingProxyType

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import fedagg
from fedagg import _layout, _tensors

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
COMMON = ["float16", "float32", "float64", "bool", *INTEGERS]
FLOAT8 = [f"float8_{kind}" for kind in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu")]


@pytest.fixture
def converted(monkeypatch):
    """Collects the arrays that Python code converts, because the extension did not read them."""
    arrays = []

    def view(array, gpu):
        arrays.append(array)
        return _tensors.view(array, gpu)

    monkeypatch.setattr(_layout, "view", view)
    return arrays


@pytest.fixture(params=["exchange API", "capsules"])
def either_dlpack(request, monkeypatch):
    """Older versions of PyTorch have no exchange API."""
    if request.param == "capsules":
        monkeypatch.setattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
    else:
        monkeypatch.setattr(torch.utils.dlpack, "to_dlpack", lambda _: 1 / 0)
    _tensors.reader_for.cache_clear()
    yield
    _tensors.reader_for.cache_clear()


@pytest.mark.parametrize("dtype", [*COMMON, "longlong", "complex64", "complex128"])
def test_numpy_arrays_are_read_in_place(converted, dtype):
    updates = [np.array([[0, value]], dtype) for value in (1, 2, 9)]
    assert _layout.Layout(updates[0], (), None).read(updates[1]).types() == [
        (np.dtype(dtype).name, (1, 2))
    ]
    assert_array_equal(
        fedagg.aggregate([[np.ones(1), u] for u in updates], rule="median")[1],
        updates[1],
        strict=True,
    )
    assert not converted


@pytest.mark.parametrize("name", [*COMMON, "bfloat16", *FLOAT8])
def test_pytorch_tensors_are_read_in_place(converted, either_dlpack, name):
    tensor = torch.tensor([[1.0, 2.0]]).to(getattr(torch, name))
    assert _layout.Layout(tensor, (), None).read(tensor.clone()).types() == [(name, (1, 2))]
    _, result = fedagg.aggregate([[torch.ones(1), tensor.clone()] for _ in range(3)])
    assert (result.dtype, result.tolist()) == (tensor.dtype, tensor.tolist())
    assert not converted


def test_parameters_slices_scalars_and_empty_tensors_are_read_in_place(converted, either_dlpack):
    def model(value):
        return {
            "parameter": torch.nn.Parameter(torch.full((2,), value)),
            "slice": (torch.arange(6.0) + value)[4:],
            "one row of a transpose": torch.full((2, 1), value).T,
            "scalar": torch.tensor(value, requires_grad=True) * 1,
            "empty": torch.empty(3, 0).T,
            "numpy": np.full(2, value),
        }

    result = fedagg.aggregate([model(1.0), model(3.0)])
    assert not converted
    for key, expected in model(2.0).items():
        assert (result[key].shape, result[key].tolist()) == (expected.shape, expected.tolist())
    assert type(result["parameter"]) is torch.Tensor
    assert not any(result[key].requires_grad for key in ("parameter", "scalar"))


class Subclass(torch.Tensor):
    pass


VALUES = torch.arange(16.0).reshape(2, 2, 2, 2)
UNUSUAL = {
    "channels last": VALUES.contiguous(memory_format=torch.channels_last),
    "expanded": torch.tensor([3.0]).expand(4),
    "negated": torch._neg_view(VALUES),
    "one negated element": torch.tensor([2j]).conj().imag,
    "conjugated": torch.tensor([1 + 2j, 3j]).conj(),
    "lazy zeros": torch._efficientzerotensor(3),
    "subclass": VALUES.as_subclass(Subclass),
}


@pytest.mark.parametrize("kind", UNUSUAL)
@pytest.mark.parametrize("position", [0, 1])
def test_a_tensor_whose_memory_is_not_its_values_is_converted(
    converted, either_dlpack, kind, position
):
    unusual = UNUSUAL[kind]
    plain = torch.ones(unusual.shape, dtype=unusual.dtype)
    updates = [{"a": torch.zeros(1), "b": plain.clone(), "c": torch.ones(1)} for _ in range(2)]
    updates[position]["b"] = unusual
    result = fedagg.aggregate(updates)
    assert [part.tolist() for part in result.values()] == [
        [0],
        ((plain + unusual) / 2).tolist(),
        [1],
    ]
    # Any complex tensor is converted, since it might be conjugated.
    expected = [update["b"] for update in updates] if unusual.is_complex() else [unusual]
    assert list(map(id, converted)) == list(map(id, expected))


@pytest.mark.parametrize("unusual", ["update", "reference"])
def test_the_result_is_like_the_reference_if_only_one_side_is_converted(unusual):
    arrays = {"update": torch.ones(2, 3), "reference": np.zeros((2, 3))}
    arrays[unusual] = arrays[unusual].reshape(3, 2).T
    result = fedagg.aggregate([arrays["update"]], reference=arrays["reference"])
    assert_array_equal(result, np.ones((2, 3)), strict=True)


@pytest.mark.parametrize("make", [np.ones, torch.ones])
def test_arrays_live_as_long_as_their_view_and_no_longer(either_dlpack, make):
    model = {"w": make(3)}
    array = weakref.ref(model["w"])
    view = _layout.Layout({"w": make(3)}, (), None).read(model)
    model.clear()
    assert array() is not None
    del view
    assert array() is None


def test_any_mapping_is_taken_and_none_is_changed():
    model = {"a": np.ones(1), "b": np.ones(1)}
    assert fedagg.aggregate([MappingProxyType(model), defaultdict(list, model)]) == model
    lacking = defaultdict(lambda: np.ones(1), a=np.ones(1))
    with pytest.raises(ValueError, match=r"tensor 'b': expected float64 \(1,\), got nothing"):
        fedagg.aggregate([model, lacking])
    assert list(lacking) == ["a"]


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (
            [np.ones((1, 1)), np.ones(())],
            r"tensor 0: expected float64 \(1,\), got float64 \(1, 1\)",
        ),
        ([np.ones(2), "text"], r"tensor 0: expected float64 \(1,\), got float64 \(2,\)"),
        ([np.ones(1), "text"], "tensor 1: expected an array, got str"),
        ([np.ones(1), np.ones(1, object)], r"tensor 1: expected float64 \(1,\), got object \(1,\)"),
    ],
)
def test_the_first_difference_is_reported(second, cause):
    with pytest.raises(ValueError, match=f"^update 1 differs from the first: {cause}"):
        fedagg.aggregate([[np.ones(1), np.ones(1)], second])


def test_a_model_is_not_taken_for_the_one_before():
    def aggregate(name, shape, dtype):
        updates = [{name: np.full(shape, value, dtype)} for value in (1, np.nan, 3)]
        with pytest.warns(fedagg.AggregationWarning, match=rf"tensor 0 \({name}\)"):
            result = fedagg.aggregate(updates)[name]
        assert_array_equal(result, np.full(shape, 2, dtype), strict=True)

    aggregate("a", 2, np.float32)
    aggregate("b", 2, np.float32)
    aggregate("b", 9, np.float32)
    aggregate("b", 9, np.float64)
