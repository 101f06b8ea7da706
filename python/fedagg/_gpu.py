"""Handles arrays in GPU memory: from PyTorch, and from libraries with CuPy's interface."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from operator import methodcaller
from typing import Any, NewType

import numpy as np
from numpy.typing import NDArray

from fedagg._errors import ShareableError
from fedagg._native import GpuError

Capsule = NewType("Capsule", object)  # A DLPack capsule. It keeps the array's memory alive.

_CUDA_DEVICE_TYPES = (2, 13)  # DLPack's codes for device memory and managed memory.


def package_of(kind: type) -> Any:
    """Returns the package that defines this type, if the package can make such arrays."""
    package = sys.modules.get(kind.__module__.partition(".")[0])
    return package if hasattr(package, "empty_like") else None


def _library(array: Any) -> Any:
    """Returns the package of the array's type, or else the package of a base class."""
    return next(filter(None, map(package_of, type(array).__mro__)), None)


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")  # If a tensor exists, PyTorch is already imported.
    return torch is not None and isinstance(value, torch.Tensor)


def device_index(array: Any) -> int | None:
    """Returns the index of the GPU that holds the array, or None if no GPU holds it."""
    if isinstance(array, np.ndarray) or (is_torch(array) and not array.is_cuda):
        return None
    if not hasattr(array, "__dlpack_device__") or _library(array) is None:
        return None
    kind, index = array.__dlpack_device__()
    return int(index) if kind in _CUDA_DEVICE_TYPES else None


def dtype_name(array: Any) -> str:
    return str(array.dtype).removeprefix("torch.")


def check_dense(array: Any) -> None:
    """Rejects a tensor that is not dense, so that a later failure must come from the device."""
    if not is_torch(array):
        return
    if str(array.layout) != "torch.strided" or array.is_nested or array.is_quantized:
        raise ShareableError("it has no plain values: it is sparse, nested or quantized")


@contextmanager
def _on_its_device(array: Any) -> Iterator[None]:
    """Makes the array's GPU the current device, and turns its failures into GpuError.

    CuPy creates arrays on the current device.
    """
    device = None if is_torch(array) else getattr(array, "device", None)
    try:
        with device if isinstance(device, AbstractContextManager) else nullcontext():
            yield
    except (MemoryError, RuntimeError) as error:
        raise GpuError(f"the GPU failed: {error}") from error


# With stream=-1 the library does not synchronise streams. The extension waits for the whole device
# before it reads.
to_capsule = methodcaller("__dlpack__", stream=-1)


def share(array: Any) -> Capsule:
    """Exports the array's memory. A strided array is first copied on its device."""
    with _on_its_device(array):
        if is_torch(array):
            plain = array.detach().resolve_neg().contiguous()
            return Capsule(sys.modules["torch"].utils.dlpack.to_dlpack(plain))
        return Capsule(to_capsule(_library(array).asarray(array, order="C")))


def empty_like(array: Any) -> Any:
    """The new array is in C order, even if `array` is not."""
    with _on_its_device(array):
        if is_torch(array):
            return array.new_empty(array.shape)
        return _library(array).empty_like(array, order="C")


def empty_like_each(arrays: list[Any]) -> list[Any]:
    """The arrays must be in C order and from one library, and on at most one GPU."""
    with _on_its_device(arrays[0]):
        return list(map(_library(arrays[0]).empty_like, arrays))


def to_host(array: Any) -> Any:
    with _on_its_device(array):
        return array.cpu() if is_torch(array) else _library(array).asnumpy(array)


def from_host(original: Any, values: NDArray[Any]) -> Any:
    """Copies `values` to the GPU that holds `original`, which must not be a PyTorch tensor."""
    with _on_its_device(original):
        return _library(original).asarray(values)
