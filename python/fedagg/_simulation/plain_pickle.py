"""Pickles states so that plain data can be loaded alone. A full pickle could run any code."""

import io
import pickle
import sys
from functools import cache, partial
from typing import Any

_ALLOWED = {
    "builtins": "bool bytearray complex dict float frozenset int list range set slice str tuple",
    "collections": "Counter OrderedDict defaultdict deque",
    "types": "SimpleNamespace",
    "random": "Random",
    "numpy": "dtype ndarray",
    "numpy._core.multiarray": "_reconstruct scalar",
    "numpy._core.numeric": "_frombuffer",
    "numpy.random._pickle": "__bit_generator_ctor __generator_ctor __randomstate_ctor",
    "numpy.random._mt19937": "MT19937",
    "numpy.random._pcg64": "PCG64",
    "numpy.random.bit_generator": "SeedSequence __pyx_unpickle_SeedSequence",
    "ml_dtypes": "bfloat16",
    "torch": "Size device",
    "torch._utils": "_rebuild_parameter _rebuild_tensor_v2",
    "fedagg._simulation.plain_pickle": "load_torch_storage",
    "jax._src.array": "_reconstruct_array",
}


def dumps(value: Any) -> bytes:
    """Takes whatever cloudpickle takes. `pickle.loads` can read the result."""
    _pickler_class()(file := io.BytesIO()).dump(value)
    return file.getvalue()


def loads(pickled: bytes) -> Any:
    """Raises ValueError if the pickle holds more than plain data."""
    return _Unpickler(io.BytesIO(pickled)).load()


@cache
def _pickler_class() -> Any:
    """It is made on first use, so that `import fedagg` does not import cloudpickle."""
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            # PyTorch would write a tensor's values in an old format, which it cannot load safely.
            if (torch := sys.modules.get("torch")) and type(value) is torch.TypedStorage:
                torch.save(value, file := io.BytesIO())
                return load_torch_storage, (file.getvalue(),)
            return super().reducer_override(value)

    return Pickler


def load_torch_storage(saved: bytes) -> Any:
    """Run folders refer to this function by its module and its name."""
    import torch

    return torch.load(io.BytesIO(saved), weights_only=True)


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("cloudpickle.cloudpickle", "_builtin_type"):
            return partial(self.find_class, "types")
        if name in _ALLOWED.get(module.replace("numpy.core.", "numpy._core."), "").split():
            return super().find_class(module, name)
        is_by_value = module.startswith("cloudpickle")
        held = "a class or a function" if is_by_value else ascii(f"{module}.{name}")
        raise ValueError(
            f"a state in the run folder holds {held}, and loading more than plain data can run "
            "code from the folder: if you trust the folder, give allow_pickle=True"
        )
