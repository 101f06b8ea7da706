"""Turns an array of any library into memory that the kernels can read."""

import sys
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedagg import _gpu, _native
from fedagg._errors import ShareableError

Values = NDArray[Any] | _gpu.Capsule

_FLOATS = ("float16", "bfloat16", "float32", "float64")


class Tensor(NamedTuple):
    """C-contiguous values in native byte order.

    PyTorch's bfloat16 and float8 values are held as integers of the same width.
    """

    values: Values
    dtype: str
    shape: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.dtype} {self.shape}"


@cache
def _name_of(dtype: np.dtype[Any]) -> str:
    return dtype.name


def is_array(value: object) -> bool:
    return hasattr(value, "__array__") or _gpu.device_index(value) is not None


def gpu_of_floats(array: Any) -> int | None:
    """Returns the GPU of a float array, or None. Integers are always aggregated on the host."""
    index = _gpu.device_index(array)
    return index if index is not None and _gpu.dtype_name(array) in _FLOATS else None


@lru_cache(maxsize=64)
def reader_for(kind: type) -> "_native.ArrayReader | None":
    """Returns the extension's reader for this type, or None if its arrays must go through `view`.

    A subclass has no reader, because it may give its memory another meaning, as a masked array
    does.
    """
    if kind is np.ndarray:
        return _native.ArrayReader.for_numpy()
    torch = sys.modules.get("torch")
    if torch is not None and kind in (torch.Tensor, torch.nn.Parameter):
        return _native.ArrayReader.for_torch(
            exchange_api=getattr(kind, "__dlpack_c_exchange_api__", None),
            to_capsule=torch.utils.dlpack.to_dlpack,
            is_negated=torch.Tensor.is_neg,
        )
    if hasattr(kind, "__dlpack__") and hasattr(_gpu.package_of(kind), "asnumpy"):
        return _native.ArrayReader.for_cupy(_gpu.to_capsule)
    return None


def view(array: Any, gpu: int | None) -> Tensor:
    """Shares the array's memory if possible.

    The array is copied if it is strided, is byte-swapped, or is on a GPU other than `gpu`.
    """
    try:
        if _gpu.device_index(array) is None:
            return _view_on_host(array)
        _gpu.check_dense(array)
        if gpu is not None and gpu_of_floats(array) == gpu:
            return Tensor(_gpu.share(array), _gpu.dtype_name(array), tuple(array.shape))
        return _view_on_host(_gpu.to_host(array))
    except _native.GpuError:
        raise
    except (BufferError, TypeError, RuntimeError) as error:
        raise ValueError(f"it has no plain values: {error}") from error


def _view_on_host(array: Any) -> Tensor:
    dtype = None
    if _gpu.is_torch(array):
        torch = sys.modules["torch"]
        if (name := _gpu.dtype_name(array)) == "bfloat16" or name.startswith("float8_"):
            bits = torch.int16 if name == "bfloat16" else torch.uint8
            array, dtype = array.detach().view(bits), name
        array = array.numpy(force=True)
    elif not is_array(array):
        raise ShareableError(
            f"expected an array, got {type(array).__name__}; numpy.array makes one"
        )
    elif type(array) is not np.ndarray and np.ma.is_masked(array):
        raise ShareableError("it has masked values")
    values = np.asarray(array, order="C")
    if not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder("="))
    return Tensor(values, dtype or _name_of(values.dtype), values.shape)


class Output:
    """Memory for a result that is like `original`.

    `tensor` is the view of `original`. The memory is on the host or on the GPU, as that view is.
    """

    def __init__(self, original: Any, tensor: Tensor) -> None:
        self._original = original
        values: Values
        if isinstance(tensor.values, np.ndarray):
            values = np.empty_like(tensor.values, order="C")
        else:
            self._on_gpu = _gpu.empty_like(original)
            values = _gpu.share(self._on_gpu)
        self.tensor = Tensor(values, tensor.dtype, tensor.shape)

    def result(self) -> Any:
        """Returns the result with the original's library, dtype and device."""
        original, values = self._original, self.tensor.values
        if not isinstance(values, np.ndarray):
            return self._on_gpu
        if _gpu.is_torch(original):
            return sys.modules["torch"].from_numpy(values).view(original.dtype).to(original.device)
        return values if _gpu.device_index(original) is None else _gpu.from_host(original, values)
