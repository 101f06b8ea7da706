"""Finds a client's random generators, and gives those of every library one interface."""

import random
import sys
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from fedagg._simulation.object_search import search


class Generator(NamedTuple):
    source: Any  # The library's own object.
    get_state: Callable[[], Any]  # The state is made of Python's plain types and NumPy's arrays.
    set_state: Callable[[Any], object]
    seed: Callable[[int], object]


Generators = dict[str, Generator]  # By their paths within the client.


def find_generators(client: Any) -> Generators:
    """Leaves out the libraries' global generators, which are seeded before each task."""
    found = {
        f"{path}#{position}" if position else path: generator
        for path, value in search(client, is_generator).items()
        if (adapt := _adapter_for(value.__class__))
        for position, generator in enumerate(adapt(value))
    }
    torch = sys.modules.get("torch")
    global_generators = (
        vars(random)["_inst"],
        np.random.mtrand._rand,
        torch and torch.default_generator,
    )
    excluded = set(map(id, global_generators))
    return {path: each for path, each in found.items() if id(each.source) not in excluded}


def is_generator(value: Any) -> bool:
    """Also true for a Keras layer, which may hold several generators or none."""
    kind: type = type(value)
    return _adapter_for(kind) is not None


@lru_cache(maxsize=1024)
def _adapter_for(kind: type) -> Callable[[Any], list[Generator]] | None:
    adapters: dict[type, Callable[[Any], list[Generator]]] = {
        random.SystemRandom: lambda stateless: [],
        random.Random: lambda it: [Generator(it, it.getstate, it.setstate, it.seed)],
        np.random.RandomState: lambda it: [
            Generator(it, partial(it.get_state, legacy=False), it.set_state, it.seed)
        ],
        np.random.Generator: lambda it: _of_bit_generator(it.bit_generator),
        np.random.BitGenerator: _of_bit_generator,
        np.random.SeedSequence: _of_seed_sequence,
    }
    if torch := sys.modules.get("torch"):
        adapters[torch.Generator] = _of_torch
    if tensorflow := sys.modules.get("tensorflow"):
        adapters[tensorflow.random.Generator] = lambda it: [
            Generator(it, it.state.numpy, it.state.assign, it.reset_from_seed)
        ]
    if keras := sys.modules.get("keras"):
        adapters[keras.layers.Layer] = lambda layer: _of_keras_variables(layer.variables)
        if hasattr(keras, "random"):  # Keras 2 lacks it.
            adapters[keras.random.SeedGenerator] = lambda it: _of_keras_variables([it.state])
    return next((adapt for base, adapt in adapters.items() if issubclass(kind, base)), None)


def _of_bit_generator(bits: Any) -> list[Generator]:
    def seed(number: int) -> None:
        bits.state = type(bits)(number).state

    own = Generator(bits, partial(getattr, bits, "state"), partial(setattr, bits, "state"), seed)
    sequence = getattr(bits, "seed_seq", None)
    is_spawnable = isinstance(sequence, np.random.SeedSequence)
    return [own, *(_of_seed_sequence(sequence) if is_spawnable else [])]


def _of_seed_sequence(sequence: Any) -> list[Generator]:
    """Its state is the number of children that it has spawned, which only spawning can change."""

    def set_state(children: int) -> None:
        sequence.spawn(max(children - sequence.n_children_spawned, 0))

    return [Generator(sequence, lambda: sequence.n_children_spawned, set_state, lambda _: None)]


def _of_torch(generator: Any) -> list[Generator]:
    def get_state() -> Any:
        return generator.get_state().numpy()

    def set_state(state: Any) -> None:
        generator.set_state(sys.modules["torch"].tensor(state, device="cpu"))

    return [Generator(generator, get_state, set_state, generator.manual_seed)]


def _of_keras_variables(variables: list[Any]) -> list[Generator]:
    def seed(variable: Any, number: int) -> None:
        variable.assign(np.array([number >> 1, 0], variable.dtype))  # The dtype may be int32.

    return [
        Generator(variable, variable.numpy, variable.assign, partial(seed, variable))
        for variable in variables
        if variable.name == "seed_generator_state"
    ]
