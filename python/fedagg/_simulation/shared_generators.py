"""Separates a client's own random generators from those that all clients share.

A shared generator cannot be kept for each client, because one client would then repeat the draws of
another. So it is seeded before each task, as the libraries' global generators are.
"""

import json
from collections import OrderedDict
from typing import Any

import numpy as np

from fedagg._simulation.generators import Generators, Handle
from fedagg._simulation.repeatable import derive_seed

# A generator that only some clients share is noticed only among this many recent generators. If it
# is not noticed, each of those clients has a copy of it, as clients in separate processes would.
_MAX_REMEMBERED = 1024


class SharedGenerators:
    def __init__(self, of_first_client: Generators, of_second_client: Generators) -> None:
        of_second = {id(each.source) for each in of_second_client.values()}
        self._shared = {
            id(each.source): (each, _checksum(path, each))
            for path, each in of_first_client.items()
            if id(each.source) in of_second
        }
        # For the id of each generator of the last tasks: the generator, and its client.
        self._owners: OrderedDict[int, tuple[Any, int]] = OrderedDict()

    def seed(self, *labels: object) -> None:
        """Each generator's first state is part of its seed, so the user's own seed still counts."""
        for generator, checksum in self._shared.values():
            generator.seed(derive_seed(checksum, *labels))

    def handles(self) -> list[Handle]:
        return [handle for handle, _ in self._shared.values()]

    def own_generators(self, client: int, generators: Generators) -> Generators:
        """Leaves out the shared generators. Refuses one that only some clients share."""
        own = {p: each for p, each in generators.items() if id(each.source) not in self._shared}
        for path, generator in own.items():
            _, owner = self._owners.setdefault(id(generator.source), (generator.source, client))
            if owner != client:
                raise ValueError(
                    f"clients {owner} and {client} share the random generator in "
                    f"{path}, but not all clients do: give each client its own"
                )
        while len(self._owners) > _MAX_REMEMBERED:
            self._owners.popitem(last=False)
        return own


def _checksum(path: str, generator: Handle) -> int:
    state = json.dumps(generator.get_state(), default=lambda array: np.asarray(array).tolist())
    return derive_seed(path, state)
