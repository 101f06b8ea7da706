"""Pickles states and `make_client`, and loads a state without running code from it.

Do not move or rename `rebuild_tensor`, `rebuild_jax_key` or `_global_generator`. The pickles in run
folders refer to those functions by their module and name.
"""

import io
import pickle
import sys
from functools import cache, partial
from typing import Any

import numpy as np

from fedagg import _gpu
from fedagg._simulation.library_types import is_plain_tensor
from fedagg._simulation.repeatable import global_generators

# For each module, the names that plain data may use.
_PLAIN = {
    __name__: "rebuild_jax_key rebuild_tensor",
    "builtins": "bool bytearray complex dict float frozenset int list range set slice str tuple",
    "collections": "Counter OrderedDict defaultdict deque",
    "types": "SimpleNamespace",
    "random": "Random",
    "numpy": "dtype ndarray",
    "numpy._core.multiarray": "_reconstruct scalar",
    "numpy._core.numeric": "_frombuffer",
    "numpy.random._pickle": "__bit_generator_ctor __generator_ctor __randomstate_ctor",
    "numpy.random._mt19937": "MT19937",
    "numpy.random._pcg64": "PCG64 PCG64DXSM",
    "numpy.random._philox": "Philox",
    "numpy.random._sfc64": "SFC64",
    "numpy.random.bit_generator": "SeedSequence __pyx_unpickle_SeedSequence",
    "ml_dtypes": "bfloat16",
    "torch": "Size device",
    "torch._C": "Generator",
    "torch._utils": "_rebuild_parameter",
    "jax._src.array": "_reconstruct_array",
}


def dumps(value: Any) -> bytes:
    """Takes whatever cloudpickle takes. `pickle.loads` can read the result."""
    _pickler_class()(file := io.BytesIO()).dump(value)
    return file.getvalue()


def load_plain_data(pickled: bytes) -> Any:
    """Raises ValueError if the pickle holds more than plain data."""
    return _PlainUnpickler(io.BytesIO(pickled)).load()


def rebuild_tensor(
    raw: Any, dtype: str, shape: Any, strides: Any, device: str, requires_grad: bool
) -> Any:
    import torch

    tensor = torch.empty_strided(shape, strides, dtype=getattr(torch, dtype), device="cpu")
    _bytes_of(tensor)[:] = raw
    return tensor.to(device).requires_grad_(requires_grad)


def rebuild_jax_key(data: Any, algorithm: str) -> Any:
    import jax

    return jax.random.wrap_key_data(data, impl=algorithm)


def _global_generator(library: str) -> Any:
    __import__(library)
    return global_generators()[library]


def _bytes_of(tensor: Any) -> Any:
    """Returns a view of the memory of a tensor that has no gaps."""
    return tensor.as_strided([tensor.numel()], [1]).view(sys.modules["torch"].uint8).numpy()


def _reduce_tensor(tensor: Any) -> Any:
    """PyTorch's own pickle of a view has the whole storage, and cannot be loaded safely."""
    dense = tensor.detach().to("cpu", copy=True)
    layout = _gpu.dtype_name(dense), tuple(dense.shape), dense.stride()
    return rebuild_tensor, (_bytes_of(dense), *layout, str(tensor.device), tensor.requires_grad)


def _is_jax_key(value: Any) -> bool:
    jax = sys.modules.get("jax")
    if jax is None or not isinstance(value, jax.Array):
        return False
    return bool(jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key))


@cache
def _pickler_class() -> Any:
    """It is made on first use, so that `import fedagg` does not import cloudpickle."""
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            if is_plain_tensor(value) and not vars(value):
                return _reduce_tensor(value)
            if _is_jax_key(value):
                keys = sys.modules["jax"].random
                return rebuild_jax_key, (
                    np.asarray(keys.key_data(value)),
                    str(keys.key_impl(value)),
                )
            # A function such as random.gauss holds its global generator. A copy would get no seed.
            for library, generator in global_generators().items():
                if value is generator:
                    return _global_generator, (library,)
            return super().reducer_override(value)

    return Pickler


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("cloudpickle.cloudpickle", "_builtin_type"):
            return partial(self.find_class, "types")
        if name in _PLAIN.get(module.replace("numpy.core.", "numpy._core."), "").split():
            return super().find_class(module, name)
        is_by_value = module.startswith("cloudpickle")
        held = "a class or a function" if is_by_value else ascii(f"{module}.{name}")
        raise ValueError(
            f"a state in the run folder holds {held}, and loading more than plain data can run "
            "code from the folder: if you trust the folder, give allow_pickle=True"
        )
