"""Arrays in a GPU's memory: PyTorch's, and those of libraries that follow CuPy."""

import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedagg._native import GpuArray

_CUDA_DEVICE_TYPES = (2, 13)  # In DLPack: device memory, and managed memory.


def _library(array: Any) -> Any:
    """The package that defines the array's type, if it can make such arrays."""
    for kind in type(array).__mro__:
        package = sys.modules.get(kind.__module__.partition(".")[0])
        if hasattr(package, "empty_like"):
            return package
    return None


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")  # Whoever has a tensor has imported it.
    return torch is not None and isinstance(value, torch.Tensor)


def number(array: Any) -> int | None:
    """Of the GPU that holds the array. None for any other array."""
    if isinstance(array, np.ndarray) or (is_torch(array) and not array.is_cuda):
        return None
    if not hasattr(array, "__dlpack_device__") or _library(array) is None:
        return None
    kind, index = array.__dlpack_device__()
    return int(index) if kind in _CUDA_DEVICE_TYPES else None


def dtype_name(array: Any) -> str:
    return str(array.dtype).removeprefix("torch.")


def _on_its_device(array: Any) -> AbstractContextManager[Any]:
    """CuPy makes arrays on the current device."""
    device = getattr(array, "device", None)
    return device if isinstance(device, AbstractContextManager) else nullcontext()


def share(array: Any) -> GpuArray:
    """The array's own memory, or that of a copy on the device if it is strided."""
    if is_torch(array):
        plain = array.detach().resolve_neg().contiguous()
        return GpuArray(sys.modules["torch"].utils.dlpack.to_dlpack(plain))
    with _on_its_device(array):
        return GpuArray(_library(array).asarray(array, order="C").__dlpack__())


def empty_like(array: Any) -> Any:
    if is_torch(array):
        return array.new_empty(array.shape)
    with _on_its_device(array):
        return _library(array).empty_like(array, order="C")


def to_host(array: Any) -> Any:
    return array.cpu() if is_torch(array) else _library(array).asnumpy(array)


def from_host(original: Any, values: NDArray[Any]) -> Any:
    """Not for PyTorch."""
    with _on_its_device(original):
        return _library(original).asarray(values)
