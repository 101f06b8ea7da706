"""What a simulated client keeps from one task to the next.

That is its attribute `state`, and the positions of the random generators that it holds. A generator
that started again with each task would give every round the same batches or the same dropout.
"""

import pickle
import random
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np


class _Generator(NamedTuple):
    get_state: Callable[[], Any]
    set_state: Callable[[Any], object]


def _generators_in(value: Any) -> Iterator[_Generator]:
    torch, keras = sys.modules.get("torch"), sys.modules.get("keras")
    if isinstance(value, np.random.Generator):
        bits = value.bit_generator
        yield _Generator(partial(getattr, bits, "state"), partial(setattr, bits, "state"))
    elif isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
        yield _Generator(value.getstate, value.setstate)
    elif isinstance(value, np.random.RandomState) or (torch and isinstance(value, torch.Generator)):
        yield _Generator(value.get_state, value.set_state)
    elif keras and isinstance(value, keras.Layer):
        for variable in value.variables:
            if variable.name == "seed_generator_state":
                yield _Generator(variable.numpy, variable.assign)
    elif torch and isinstance(value, torch.utils.data.DataLoader):
        yield from _generators_in(value.generator)


def _generators_of(client: Any) -> dict[tuple[str, int], _Generator]:
    return {
        (name, position): generator
        for name, value in getattr(client, "__dict__", {}).items()
        if name != "state"
        for position, generator in enumerate(_generators_in(value))
    }


def save(client: Any) -> bytes | None:
    """Returns None if the client has nothing to keep."""
    saved: dict[Any, Any] = {key: each.get_state() for key, each in _generators_of(client).items()}
    if hasattr(client, "state") and not callable(client.state):
        saved["state"] = client.state
    if not saved:
        return None
    import cloudpickle

    return bytes(cloudpickle.dumps(saved))


def restore(client: Any, pickled: bytes) -> None:
    saved = pickle.loads(pickled)
    if "state" in saved:
        client.state = saved["state"]
    for key, generator in _generators_of(client).items():
        if key in saved:
            generator.set_state(saved[key])
