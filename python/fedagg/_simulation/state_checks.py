"""Refuses a client's `state` if a copy of it would not work as the original does."""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from fedagg import _gpu
from fedagg._simulation.library_types import is_torch_network, is_torch_optimizer
from fedagg._simulation.object_search import CONTAINERS, search_client, search_value

_IMMUTABLE = int | float | str | bytes | np.generic | None


class StateCheck:
    """Checks one fit. Make it from a new client, before the client's state is restored."""

    def __init__(self, client: Any) -> None:
        self._shared_at_first = _shared_objects(client) | _shared_memory(client)
        self._parts_before: dict[str, Any] = {}

    def before_fit(self, client: Any) -> None:
        self._parts_before = _parts_of_state(client)

    def after_fit(self, client: Any) -> None:
        """Shared memory is harmless if the fit stores that part anew, as `state_dict()` does."""
        parts = _parts_of_state(client)
        _check_optimizers(list(parts.values()))
        owners = [*_shared_objects(client).values()]
        for path, owner in self._shared_at_first.items():
            if path in parts and parts[path] is self._parts_before.get(path):
                owners.append(owner)
        if owners:
            raise ValueError(
                f"self.state shares an object with {owners[0]}, but only the state is restored for "
                "the next task: reach that object only through self.state, or let fit load the "
                "values from the state at its start and store copies there at its end"
            )


def _shared_objects(client: Any) -> dict[str, str]:
    """Maps each part of the state that is also an attribute, or in a network, to that path."""
    attributes = getattr(client, "__dict__", {})
    owners = {id(value): f"self.{name}" for name, value in attributes.items() if name != "state"}
    for path, network in search_client(client, is_torch_network).items():
        owners |= dict.fromkeys(map(id, [*network.modules(), *network.parameters()]), path)
    parts = _parts_of_state(client)
    return {path: owners[id(part)] for path, part in parts.items() if id(part) in owners}


def _shared_memory(client: Any) -> dict[str, str]:
    """Maps each array of the state that shares memory with another value to that value's path."""
    owners = {
        _memory_of(array): path
        for path, value in search_client(client, _holds_values).items()
        for array in _arrays_in(value)
    }
    return {
        path: owners[_memory_of(part)]
        for path, part in _parts_of_state(client).items()
        if _is_array(part) and _memory_of(part) in owners
    }


def _check_optimizers(parts: list[Any]) -> None:
    """Refuses a PyTorch optimiser without its network. Its copy would train nothing."""
    networks = filter(is_torch_network, parts)
    held = {*map(id, parts), *(id(each) for net in networks for each in net.parameters())}
    for optimizer in filter(is_torch_optimizer, parts):
        trained = {id(each) for group in optimizer.param_groups for each in group["params"]}
        if not trained <= held:
            raise ValueError(
                "a client's state holds an optimiser, whose copy would not train the next task's "
                "network: keep optimizer.state_dict() there, and load it in fit"
            )


def _parts_of_state(client: Any) -> dict[str, Any]:
    """Returns the state, or what it holds if it is a container."""
    state = getattr(client, "state", None)
    return search_value(state, lambda part: not isinstance(part, (*CONTAINERS, _IMMUTABLE)))


def _is_array(value: Any) -> bool:
    if _gpu.is_torch(value):
        torch = sys.modules["torch"]
        is_plain = type(value) in (torch.Tensor, torch.nn.Parameter)
        return (
            is_plain and value.layout == torch.strided and not value.is_meta and value.numel() > 0
        )
    return isinstance(value, np.ndarray)


def _holds_values(value: Any) -> bool:
    return _is_array(value) or is_torch_network(value)


def _arrays_in(value: Any) -> Iterator[Any]:
    arrays = [*value.parameters(), *value.buffers()] if is_torch_network(value) else [value]
    return filter(_is_array, arrays)


def _memory_of(array: Any) -> int:
    """Returns the same number for all views of one array or tensor."""
    while isinstance(array, np.ndarray) and _is_array(array.base):
        array = array.base
    return id(array) if isinstance(array, np.ndarray) else int(array.untyped_storage().data_ptr())
