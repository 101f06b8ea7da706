"""The models that the benchmarks move and aggregate, with random values."""

import math
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
from language_model import language_model_shapes
from numpy.typing import NDArray
from resnet import COUNTER, resnet_18_shapes

StateDict = dict[str, NDArray[Any]]


def _small_values(shape: tuple[int, ...], dtype: Any, random: np.random.Generator) -> NDArray[Any]:
    """The values repeat after a prime number of them, because drawing a GiB takes many seconds."""
    count = min(math.prod(shape), 100_003)
    return np.resize(random.uniform(-0.05, 0.05, count).astype(dtype), shape)


def resnet_18(seed: int) -> StateDict:
    """47 MB of float32 in 102 tensors, and 20 counters."""
    random = np.random.default_rng(seed)

    def tensor(name: str, shape: tuple[int, ...]) -> NDArray[Any]:
        if name.endswith(COUNTER):
            return np.array(seed, np.int64)
        values = _small_values(shape, np.float32, random)
        return values + 1 if name.endswith("running_var") else values

    return {name: tensor(name, shape) for name, shape in resnet_18_shapes().items()}


def language_model(seed: int) -> StateDict:
    """1 GiB of bfloat16 in 326 tensors."""
    random = np.random.default_rng(seed)
    return {
        name: _small_values(shape, ml_dtypes.bfloat16, random)
        for name, shape in language_model_shapes().items()
    }


MODELS: dict[str, Callable[[int], StateDict]] = {
    "resnet-18": resnet_18,
    "language-model": language_model,
}
