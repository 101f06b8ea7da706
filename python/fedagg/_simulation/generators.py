"""Finds a client's random generators, and gives those of every library one interface."""

import random
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from fedagg._simulation.object_search import search_client
from fedagg._simulation.repeatable import global_generators


class Handle(NamedTuple):
    """One generator, of any library."""

    source: Any  # The library's own object.
    get_state: Callable[[], Any]  # The state is made of Python's plain types and NumPy's arrays.
    set_state: Callable[[Any], object]
    seed: Callable[[int], object]


Generators = dict[str, Handle]  # By their paths within the client.


def find_generators(client: Any) -> Generators:
    """Leaves out the libraries' global generators, which are seeded before each task.

    If one value holds several generators, the paths of the later ones end in "#1", "#2" and so on.
    """
    excluded = set(map(id, global_generators().values()))
    return {
        f"{path}#{position}" if position else path: handle
        for path, value in search_client(client, may_hold_generators).items()
        if (list_handles := _lister_for(value.__class__))
        for position, handle in enumerate(list_handles(value))
        if id(handle.source) not in excluded
    }


def may_hold_generators(value: Any) -> bool:
    """True for a generator, and for a Keras layer."""
    kind: type = type(value)
    return _lister_for(kind) is not None


@contextmanager
def restoring_generators(handles: Iterable[Handle]) -> Iterator[None]:
    """Leaves the generators as they were."""
    with ExitStack() as stack:
        for handle in handles:
            stack.callback(handle.set_state, handle.get_state())
        yield


@lru_cache(maxsize=1024)
def _lister_for(kind: type) -> Callable[[Any], list[Handle]] | None:
    """Returns the function that lists the generators in a value of this class."""
    listers: dict[type, Callable[[Any], list[Handle]]] = {
        random.SystemRandom: lambda stateless: [],
        random.Random: lambda rng: [Handle(rng, rng.getstate, rng.setstate, rng.seed)],
        np.random.RandomState: lambda rng: [
            Handle(rng, partial(rng.get_state, legacy=False), rng.set_state, rng.seed)
        ],
        np.random.Generator: lambda rng: _of_bit_generator(rng.bit_generator),
        np.random.BitGenerator: _of_bit_generator,
        np.random.SeedSequence: _of_seed_sequence,
    }
    if torch := sys.modules.get("torch"):
        listers[torch.Generator] = _of_torch
    if tensorflow := sys.modules.get("tensorflow"):
        listers[tensorflow.random.Generator] = lambda rng: [
            Handle(rng, rng.state.numpy, rng.state.assign, rng.reset_from_seed)
        ]
    if keras := sys.modules.get("keras"):
        listers[keras.layers.Layer] = lambda layer: _of_keras_variables(layer.variables)
        if hasattr(keras, "random"):  # Keras 2 lacks it.
            listers[keras.random.SeedGenerator] = lambda rng: _of_keras_variables([rng.state])
    return next((lister for base, lister in listers.items() if issubclass(kind, base)), None)


def _of_bit_generator(bits: Any) -> list[Handle]:
    def seed(number: int) -> None:
        bits.state = type(bits)(number).state

    own = Handle(bits, partial(getattr, bits, "state"), partial(setattr, bits, "state"), seed)
    sequence = getattr(bits, "seed_seq", None)
    is_spawnable = isinstance(sequence, np.random.SeedSequence)
    return [own, *(_of_seed_sequence(sequence) if is_spawnable else [])]


def _of_seed_sequence(sequence: Any) -> list[Handle]:
    """Its state is the number of children that it has spawned, which only spawning can change."""

    def set_state(children: int) -> None:
        sequence.spawn(max(children - sequence.n_children_spawned, 0))

    return [Handle(sequence, lambda: sequence.n_children_spawned, set_state, lambda _: None)]


def _of_torch(generator: Any) -> list[Handle]:
    def get_state() -> Any:
        return generator.get_state().numpy()

    def set_state(state: Any) -> None:
        generator.set_state(sys.modules["torch"].tensor(state, device="cpu"))

    return [Handle(generator, get_state, set_state, generator.manual_seed)]


def _of_keras_variables(variables: list[Any]) -> list[Handle]:
    def seed(variable: Any, number: int) -> None:
        variable.assign(np.array([number >> 1, 0], variable.dtype))  # The dtype may be int32.

    return [
        Handle(variable, variable.numpy, variable.assign, partial(seed, variable))
        for variable in variables
        if variable.name == "seed_generator_state"
    ]
