"""Converts models between NumPy arrays and the raw bytes that the extension exchanges."""

import importlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedagg import _tensors
from fedagg._errors import ShareableError
from fedagg._names import Arrays, is_numbered

# A model from the server: its tensors, and whether they have an order.
Received = tuple[Sequence[tuple[str, str, Sequence[int], NDArray[np.uint8]]], bool]
Sent = tuple[list[tuple[str, str, tuple[int, ...]]], list[NDArray[np.uint8]]]


def decode_model(received: Received) -> tuple[Arrays, bool]:
    tensors, ordered = received
    return {name: decode_array(raw, dtype, shape) for name, dtype, shape, raw in tensors}, ordered


def decode_array(raw: NDArray[np.uint8], dtype: str, shape: Sequence[int]) -> NDArray[Any]:
    if dtype == "float4" or dtype.startswith("float6_"):
        raise ShareableError(f"the model has packed {dtype}, which NumPy cannot hold")
    if dtype == "void8":
        return raw.view("V1").reshape(shape)
    if dtype != "bfloat16" and not dtype.startswith("float8"):
        return raw.view(dtype).reshape(shape)
    try:
        ml_dtypes = importlib.import_module("ml_dtypes")
    except ImportError as error:
        raise ShareableError(f"the model has {dtype}, for which NumPy needs ml_dtypes") from error
    array: NDArray[Any] = raw.view(getattr(ml_dtypes, dtype)).reshape(shape)
    return array


def encode_model(parameters: Any) -> Sent:
    """Takes a list of arrays, or a dict whose keys become the tensors' names."""
    named = parameters.items() if isinstance(parameters, Mapping) else enumerate(parameters)
    layout, raw = [], []
    for name, array in named:
        values, dtype, shape = _tensors.view(array, None)
        layout.append((str(name), dtype, shape))
        raw.append(np.asarray(values).reshape(-1).view(np.uint8))
    return layout, raw


def as_list_or_dict(received: Received) -> list[NDArray[Any]] | Arrays:
    """Returns a dict if the tensors have names, and otherwise a list."""
    arrays, _ = decode_model(received)
    return list(arrays.values()) if is_numbered(arrays) else arrays
